"""Carrying context variables from a sender to the handler of its message.

While this is on, each message travels as a signal that holds its context, and the workers send
nothing by their fast paths. While it is off, nothing here runs.
"""

from contextvars import Context, copy_context
from functools import partial
from threading import get_ident
from typing import Any

from .._address import Address
from .._engine import Variables
from .._system import System
from .._worker.mailbox import Signal
from .._worker.worker import run_item
from .cell import Cell


class Carried(Signal):
    """A message, or a signal that holds one, with the context in which it is to be handled."""

    __slots__ = ("context", "is_signal", "item")

    is_message = True

    def __init__(self, context: Context, is_signal: bool, item: Any) -> None:
        self.context = context
        self.is_signal = is_signal
        self.item = item

    def run(self, cell: Cell, /) -> None:
        item, instrument = self.item, cell.system.instrument
        if instrument is None or (self.is_signal and not item.wanted):
            self.context.run(run_item, cell, self.is_signal, item)
        else:
            msg = item.message if self.is_signal else item
            handle = partial(run_item, cell, self.is_signal, item)
            self.context.run(instrument.handling, Address(cell), cell.kind.name, msg, handle)

    def discard(self, cell: Cell, /) -> None:
        if self.is_signal:
            self.item.discard(cell)
        else:
            cell.worker.owner.refuse(cell, self.item)


def wrap(cell: Cell, is_signal: bool, item: object) -> None:
    """Send a message to an actor, with the caller's context."""
    system = cell.system
    if cell.worker.thread == get_ident():  # So the caller is a handler of this runtime.
        context = copy_context() if system.config.carry_context else _for_handler(system)
        cell.signal(Carried(context, is_signal, item))
    else:
        cell.worker.post(cell.signal, Carried(_for_handler(system), is_signal, item))


def variables_for_job(system: System[Cell]) -> Variables:
    """What a message would carry, but for the host's variables, which it sets for each job."""
    carried = _for_handler(system).items()
    return tuple(each for each in carried if each[0] not in system.own_variables)


def _for_handler(system: System[Cell]) -> Context:
    """All of the caller's variables, or only the instrument's. The host's own override them."""
    if system.config.carry_context or system.instrument is None:
        context = copy_context()
    else:
        context = system.context.copy()
        context.run(system.instrument.capture())
    for variable, value in system.own_variables.items():
        if context.get(variable, context) is not value:
            context.run(variable.set, value)
    return context
