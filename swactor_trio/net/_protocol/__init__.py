"""The wire protocol, with no I/O: its frames, and one connection's state."""
