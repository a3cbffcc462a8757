"""Pykka: a thread per actor, sent plain messages, which are faster than its proxies."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event, Lock
from typing import Any

from pykka import ActorRef, ActorRegistry, ThreadingActor

from .common import Echo, Meter, Tally, batches


@contextmanager
def _timed_then_stopped(meter: Meter) -> Iterator[None]:
    try:
        with meter.timed():
            yield
    finally:
        ActorRegistry.stop_all()


class Hop(ThreadingActor):
    def __init__(self, place: int, following: list[ActorRef[Any]], tally: Tally) -> None:
        super().__init__()
        self.place, self.following, self.tally = place, following, tally

    def on_receive(self, message: int) -> None:
        if message:
            self.following[self.place].tell(message - 1)
        else:
            self.tally.add(self.place)


def ring(meter: Meter, n: int, size: int) -> int:
    tally = Tally(1, Event())
    hops: list[ActorRef[Any]] = []
    hops += [Hop.start(place + 1, hops, tally) for place in range(size)]
    hops.append(hops[0])
    with _timed_then_stopped(meter):
        hops[0].tell(n)
        tally.done.wait()
    return tally.total


class Counter(ThreadingActor):
    total = 0

    def on_receive(self, message: int | None) -> int:
        if message is not None:
            self.total += message
        return self.total


def counting(meter: Meter, n: int) -> Any:
    counter = Counter.start()
    with _timed_then_stopped(meter):
        for value in range(n):
            counter.tell(value)
        return counter.ask(None)


class Echoer(ThreadingActor):
    def on_receive(self, message: Echo) -> int:
        return message.value


def ask(meter: Meter, n: int, tasks: int = 1) -> int:
    def client(first: int) -> int:
        return sum(echo.ask(Echo(value, None), block=True) for value in range(first, n, tasks))

    echo = Echoer.start()
    with ThreadPoolExecutor(tasks) as pool, _timed_then_stopped(meter):
        return sum(pool.map(client, range(tasks)))


# Here an actor is a thread like any other.
ingress, actor_ask = counting, ask


class Reporter(ThreadingActor):
    lock = Lock()

    def __init__(self, tally: Tally) -> None:
        super().__init__()
        self.tally = tally

    def on_receive(self, message: int) -> None:
        with self.lock:
            self.tally.add(message)


def spawn(meter: Meter, n: int, batch: int) -> int:
    tally = Tally()
    with _timed_then_stopped(meter):
        for values in batches(n, batch):
            tally.expect(len(values), Event())
            for value in values:
                Reporter.start(tally).tell(value)
            tally.done.wait()
    return tally.total
