"""Worker processes.

`launch` says what a worker is told, and `reports` what it sends back beside its link. In the
parent, `parent` looks after one process and `family` ends them all together with the node. `child`
is the program that a worker runs.
"""
