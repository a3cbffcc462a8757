"""Benchmarks beside the rivals. Run `python -m benchmarks --help` from the repository's root.

`rows` says what is compared. Each `on_*` module holds one side's workloads: functions of
`(meter, n, *args)` that do `n` operations under the meter and return an answer to be checked.
"""
