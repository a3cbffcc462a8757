"""Checks of what a node is given, and how it names an endpoint."""

import os

from ._process.launch import IMPORTING


def check_options(messages: object, link_timeout: float, max_buffered: int | None) -> None:
    """Raise unless a node can be opened here with these."""
    if IMPORTING in os.environ:
        raise RuntimeError(
            "a worker process imported the script, which opened a node again: "
            'put its trio.run(...) under `if __name__ == "__main__":`'
        )
    if not link_timeout >= 0.01:
        raise ValueError(f"link_timeout must be at least 0.01 seconds, not {link_timeout!r}")
    if max_buffered is not None and not (
        isinstance(max_buffered, int) and 1 << 16 <= max_buffered < 1 << 62
    ):
        raise ValueError(f"max_buffered must be an int of at least 65536, not {max_buffered!r}")
    if isinstance(messages, type):
        raise TypeError(f"messages is a list of classes: write messages=[{messages.__name__}]")


def check_port(port: int) -> None:
    if not isinstance(port, int) or not 0 <= port <= 65535:
        raise ValueError(f"a port is an int from 0 to 65535, not {port!r}")


def endpoint(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
