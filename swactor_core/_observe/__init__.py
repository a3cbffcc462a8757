"""Seeing inside: the log and events, statistics, and traces."""
