"""The workloads on swactor, through its public API only."""
