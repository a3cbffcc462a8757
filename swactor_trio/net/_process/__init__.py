"""Worker processes: the parent's side, and the program that a worker runs."""
