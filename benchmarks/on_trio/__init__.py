"""The workloads in plain Trio: a task and a memory channel per actor."""
