"""Flows, and context variables that follow messages."""

from typing import Any

from swactor_core import Actor, Address, Ctx, Flow, RuntimeConfig
from swactor_trio import open_runtime

from ..common import Echo, Meter
from .messaging import Echoer, start_ring


class Caller(Actor[Echo]):
    """Asks for each number below the one that it is given, in one flow."""

    def __init__(self, target: Address[Echo]) -> None:
        self.target = target

    def handle(self, ctx: Ctx[Echo], msg: Echo) -> None:
        ctx.run(self.add_up, msg.value, then=msg.reply_to)

    def add_up(self, ctx: Ctx[Echo], n: int) -> Flow[int]:
        total = 0
        for value in range(n):
            total += yield from ctx.ask(self.target, Echo, value)
        return total


class Service(Caller):
    """Passes each request's number through three asks."""

    def add_up(self, ctx: Ctx[Echo], value: int) -> Flow[int]:
        for _ in range(3):
            value = yield from ctx.ask(self.target, Echo, value)
        return value


async def flow_asks(meter: Meter, n: int) -> Any:
    async with open_runtime() as runtime:
        caller = runtime.spawn(Caller, runtime.spawn(Echoer))
        with meter.timed():
            return await runtime.ask(caller, Echo, n)


async def flow_requests(meter: Meter, n: int) -> Any:
    async with open_runtime() as runtime:
        caller = runtime.spawn(Caller, runtime.spawn(Service, runtime.spawn(Echoer)))
        with meter.timed():
            return await runtime.ask(caller, Echo, n)


async def carried_ring(meter: Meter, n: int, size: int) -> Any:
    async with open_runtime(RuntimeConfig(carry_context=True)) as runtime:
        out, answers = runtime.open_channel()
        first = start_ring(runtime, size, out, 0)
        with meter.timed():
            runtime.send_to(first, n)
            return await answers.receive()
