"""Thespian's simple base, which opens no socket and runs actors within `tell` and `ask`.

Its TCP and UDP bases bind every interface, so they are left out.
"""

from threading import Event
from typing import Any

from thespian.actors import Actor, ActorSystem

from .common import Echo, Meter, Tally

# Its actors take no arguments.
tally = Tally(0, Event())
hops: list[Any] = []


def _system() -> Any:
    return ActorSystem("simpleSystemBase", logDefs=False)


class Hop(Actor):
    def __init__(self) -> None:
        self.place = len(hops) + 1

    def receiveMessage(self, left: int, sender: Any) -> None:
        if left:
            self.send(hops[self.place], left - 1)
        else:
            tally.add(self.place)


def ring(meter: Meter, n: int, size: int) -> int:
    system = _system()
    for _ in range(size):
        hops.append(system.createActor(Hop))
    hops.append(hops[0])
    with meter.timed():
        system.tell(hops[0], n)
    return tally.total


class Counter(Actor):
    total = 0

    def receiveMessage(self, value: int | None, sender: Any) -> None:
        if value is None:
            tally.add(self.total)
        else:
            self.total += value


def _produce(send: Any, counter: Any, n: int) -> None:
    for value in range(n):
        send(counter, value)
    send(counter, None)


class Producer(Actor):
    def receiveMessage(self, n: int, sender: Any) -> None:
        _produce(self.send, self.createActor(Counter), n)


def counting(meter: Meter, n: int) -> int:
    system = _system()
    with meter.timed():
        system.tell(system.createActor(Producer), n)
    return tally.total


def ingress(meter: Meter, n: int) -> int:
    system = _system()
    with meter.timed():
        _produce(system.tell, system.createActor(Counter), n)
    return tally.total


class Echoer(Actor):
    def receiveMessage(self, msg: Echo, sender: Any) -> None:
        self.send(sender, msg.value)


def ask(meter: Meter, n: int) -> int:
    system = _system()
    echo = system.createActor(Echoer)
    with meter.timed():
        return sum(system.ask(echo, Echo(value, None)) for value in range(n))


class Reporter(Actor):
    def receiveMessage(self, value: int, sender: Any) -> None:
        tally.add(value)


def spawn(meter: Meter, n: int, batch: int) -> int:
    system = _system()
    with meter.timed():
        for value in range(n):
            system.tell(system.createActor(Reporter), value)
    return tally.total
