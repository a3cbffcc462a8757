"""Durable actors: found by a key, and saved with every turn."""
