"""What a worker tells its parent beside the link: its log records, and why it is ending.

Each report is a line of JSON on a pipe, written before the call that made it returns. So it needs
no event loop, works during imports and `setup`, and outlasts a kill.
"""

import contextlib
import json
import logging
import os
from collections.abc import Mapping
from typing import Any

from .._errors import as_text

_PLAIN = (str, int, float, bool, type(None))


def _loggers() -> dict[str, logging.Logger]:
    known = logging.root.manager.loggerDict.copy()
    return {"": logging.root} | {
        name: each for name, each in known.items() if isinstance(each, logging.Logger)
    }


def logger_levels() -> dict[str, int]:
    """The level of each logger that has one."""
    return {name: each.level for name, each in _loggers().items() if each.level or not name}


def handled_loggers() -> list[str]:
    """The loggers that decide for themselves where their records go."""
    return [name for name, each in _loggers().items() if each.handlers or not each.propagate]


def set_levels(levels: Mapping[str, int]) -> None:
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)


class Reporter(logging.Handler):
    """The worker's end of the pipe."""

    def __init__(self, fd: int) -> None:
        super().__init__()
        self._fd = fd

    def install(self, levels: Mapping[str, int], handled: list[str]) -> None:
        """Send records to the parent, in place of copies of its handlers that imports made."""
        for each in map(logging.getLogger, ("", *handled)):
            each.handlers.clear()
            each.propagate = True
        logging.root.addHandler(self)
        set_levels({"swactor.stalls": logging.ERROR, **levels})  # A worker is there to compute.

    def emit(self, record: logging.LogRecord) -> None:
        try:
            logging.Formatter().format(record)  # It fills in `message` and `exc_text`.
            fields = vars(record) | {"msg": record.message, "args": None, "exc_info": None}
            self._write({"record": {name: _plain(value) for name, value in fields.items()}})
        except Exception:
            self.handleError(record)

    def ending(self, how: str, error: BaseException | None) -> None:
        """Say why the worker is ending. The parent believes the first reason."""
        self.acquire()
        try:
            self._write({"how": how, "error": error and as_text(error)})
        finally:
            self.release()

    def _write(self, report: dict[str, Any]) -> None:
        # The first newline ends whatever a killed fork of this process left half written.
        data = memoryview(f"\n{json.dumps(report)}\n".encode())
        with contextlib.suppress(BrokenPipeError):
            while data:
                data = data[os.write(self._fd, data) :]


def _plain(value: object) -> object:
    """Keep what JSON can hold, such as most of a record's `extra`, and make text of the rest."""
    if isinstance(value, _PLAIN):
        return value
    try:
        return json.loads(json.dumps(value, default=str))
    except (TypeError, ValueError):
        return str(value)


def replay(fields: dict[str, Any], process_name: str) -> None:
    """Hand a worker's record to the parent's logging."""
    record = logging.makeLogRecord(fields)
    if record.processName == "MainProcess":
        record.processName = process_name
    target = logging.getLogger(record.name)
    if target.isEnabledFor(record.levelno):
        target.handle(record)
