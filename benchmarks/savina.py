"""Four programs of the Savina suite (Imam and Sarkar, 2014), written from their descriptions.

Every side runs these same handlers, and supplies only `spawn` and `ctx.send`. A program spawns
its actors and returns its first messages; `out` gets its answer. `n` is about the number of
messages sent, where that does not depend on the schedule.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from swactor_core import Actor

Spawn = Callable[..., Any]
Opening = list[tuple[Any, object]]

BIG = 120
CREATURES = 100
WORKERS = 60
SEATS = 20


@dataclass(frozen=True)
class Start:
    me: Any
    others: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Done:
    score: int


class Sink(Actor[Any]):
    """Adds up the scores of `left` actors."""

    def __init__(self, left: int, out: Any) -> None:
        self.left, self.out, self.total = left, out, 0

    def handle(self, ctx: Any, msg: Done) -> None:
        self.total += msg.score
        self.left -= 1
        if not self.left:
            ctx.send(self.out, self.total)


@dataclass(frozen=True)
class Ping:
    sender: Any


@dataclass(frozen=True)
class Pong:
    index: int


class Neighbour(Actor[Any]):
    """Answers pings, and pings one random neighbour after another."""

    def __init__(self, index: int, pings: int, sink: Any) -> None:
        self.index, self.left, self.sink = index, pings, sink
        self.random = random.Random(index)
        self.score = 0

    def handle(self, ctx: Any, msg: Start | Ping | Pong) -> None:
        match msg:
            case Ping(sender):
                ctx.send(sender, Pong(self.index))
                return
            case Pong(index):
                self.score += index
                self.left -= 1
            case Start(me, others):
                self.me, self.others = me, others
        if self.left:
            ctx.send(self.others[int(self.random.random() * BIG)], Ping(self.me))
        else:
            ctx.send(self.sink, Done(self.score))


def big(n: int, spawn: Spawn, out: Any) -> Opening:
    """Many to many. The answer is the sum of the indices of those who answered."""
    sink = spawn(Sink, BIG, out)
    everyone = tuple(spawn(Neighbour, index, n // (2 * BIG), sink) for index in range(BIG))
    return [(one, Start(one, everyone)) for one in everyone]


def big_answer(n: int) -> int:
    draws = (random.Random(index).random for index in range(BIG))
    return sum(int(draw() * BIG) for draw in draws for _ in range(n // (2 * BIG)))


@dataclass(frozen=True)
class Meet:
    colour: int
    sender: Any


@dataclass(frozen=True)
class Change:
    colour: int


@dataclass(frozen=True)
class Closed:
    pass


class Mall(Actor[Any]):
    """Pairs off creatures until it has hosted enough meetings."""

    def __init__(self, meetings: int) -> None:
        self.left = meetings
        self.waiting: Any = None

    def handle(self, ctx: Any, msg: Meet) -> None:
        if not self.left:
            ctx.send(msg.sender, Closed())
        elif self.waiting is None:
            self.waiting = msg.sender
        else:
            ctx.send(self.waiting, msg)
            self.waiting = None
            self.left -= 1


class Creature(Actor[Any]):
    """Keeps going to the mall. Two colours that meet both become the third."""

    def __init__(self, colour: int, mall: Any, sink: Any) -> None:
        self.colour, self.mall, self.sink, self.meetings = colour, mall, sink, 0

    def handle(self, ctx: Any, msg: Start | Meet | Change | Closed) -> None:
        match msg:
            case Meet(colour, sender):
                self.colour = -(self.colour + colour) % 3
                self.meetings += 1
                ctx.send(sender, Change(self.colour))
            case Change(colour):
                self.colour = colour
                self.meetings += 1
            case Start(me):
                self.me = me
            case Closed():
                ctx.send(self.sink, Done(self.meetings))
                return
        ctx.send(self.mall, Meet(self.colour, self.me))


def chameneos(n: int, spawn: Spawn, out: Any) -> Opening:
    """Contention for one mailbox. The answer counts each meeting from both sides."""
    mall, sink = spawn(Mall, n // 4), spawn(Sink, CREATURES, out)
    creatures = [spawn(Creature, index % 3, mall, sink) for index in range(CREATURES)]
    return [(one, Start(one)) for one in creatures]


def chameneos_answer(n: int) -> int:
    return 2 * (n // 4)


@dataclass(frozen=True)
class Job:
    angle: int


def _compute(angle: int) -> int:
    return int(1000 * math.sin(angle) ** 2)


class Forker(Actor[Any]):
    """Deals jobs to all workers in turn."""

    def __init__(self, rounds: int) -> None:
        self.rounds = rounds

    def handle(self, ctx: Any, msg: Start) -> None:
        for angle in range(self.rounds):
            for worker in msg.others:
                ctx.send(worker, Job(angle))


class Worker(Actor[Any]):
    """Does a little arithmetic for each job, and reports after the last."""

    def __init__(self, jobs: int, sink: Any) -> None:
        self.left, self.sink, self.score = jobs, sink, 0

    def handle(self, ctx: Any, msg: Job) -> None:
        self.score += _compute(msg.angle)
        self.left -= 1
        if not self.left:
            ctx.send(self.sink, Done(self.score))


def fork_join(n: int, spawn: Spawn, out: Any) -> Opening:
    """One to many, in the throughput variant. The answer is the sum of all results."""
    forker, sink = spawn(Forker, n // WORKERS), spawn(Sink, WORKERS, out)
    workers = tuple(spawn(Worker, n // WORKERS, sink) for _ in range(WORKERS))
    return [(forker, Start(forker, workers))]


def fork_join_answer(n: int) -> int:
    return WORKERS * sum(map(_compute, range(n // WORKERS)))


@dataclass(frozen=True)
class Hungry:
    seat: int
    sender: Any


@dataclass(frozen=True)
class Eat:
    pass


@dataclass(frozen=True)
class Denied:
    pass


@dataclass(frozen=True)
class Finished:
    seat: int


class Arbitrator(Actor[Any]):
    """Grants both forks or neither. A fork that is returned while free is an error."""

    def __init__(self) -> None:
        self.taken: set[int] = set()

    def handle(self, ctx: Any, msg: Hungry | Finished) -> None:
        forks = (msg.seat, (msg.seat + 1) % SEATS)
        match msg:
            case Hungry(_, sender) if self.taken.isdisjoint(forks):
                self.taken.update(forks)
                ctx.send(sender, Eat())
            case Hungry(_, sender):
                ctx.send(sender, Denied())
            case Finished():
                for fork in forks:
                    self.taken.remove(fork)


class Philosopher(Actor[Any]):
    """Asks for its forks until it has had its meals."""

    def __init__(self, seat: int, meals: int, arbitrator: Any, sink: Any) -> None:
        self.seat, self.meals, self.arbitrator, self.sink = seat, meals, arbitrator, sink
        self.eaten = 0

    def handle(self, ctx: Any, msg: Start | Eat | Denied) -> None:
        match msg:
            case Eat():
                self.eaten += 1
                ctx.send(self.arbitrator, Finished(self.seat))
            case Start(me):
                self.me = me
        if self.eaten < self.meals:
            ctx.send(self.arbitrator, Hungry(self.seat, self.me))
        else:
            ctx.send(self.sink, Done(self.eaten))


def philosophers(n: int, spawn: Spawn, out: Any) -> Opening:
    """Here `n` and the answer count meals: the number of refusals depends on the schedule."""
    arbitrator, sink = spawn(Arbitrator), spawn(Sink, SEATS, out)
    table = [spawn(Philosopher, seat, n // SEATS, arbitrator, sink) for seat in range(SEATS)]
    return [(one, Start(one)) for one in table]


def philosophers_answer(n: int) -> int:
    return n // SEATS * SEATS


PROGRAMS = (big, chameneos, fork_join, philosophers)
ANSWERS = (big_answer, chameneos_answer, fork_join_answer, philosophers_answer)
