"""A bank that keeps what is needed to check the promises, its customers, and those checks.

Simulated machines and real processes both run it. With RELEASE=2 in the environment it has one more
kind, field of state and field of a saved message.
"""

import itertools
import os
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import trio

from swactor_core import AskFailedError, Reply
from swactor_trio.cluster import Durable

NEW = os.environ.get("RELEASE") == "2"
ASKS = os.environ.get("ASKS", "read pay pay flow").split()
SECRET = "sixteen bytes or more"
NAMES = [f"account-{number}" for number in range(12)]


@dataclass
class Transfer:
    """Answered with its place among the account's writes. With `checked`, by a flow."""

    id: str
    to: str
    cents: int
    checked: bool
    reply_to: Reply[int]


@dataclass
class Deposit:
    source: str
    serial: int
    cents: int
    if NEW:
        memo: str = ""


@dataclass
class Received:
    source: str
    reply_to: Reply[int]


@dataclass
class Count:
    reply_to: Reply[int]


@dataclass
class Rent:
    left: int


@dataclass
class Statement:
    reply_to: Reply[dict]


@dataclass
class Account(Durable):
    cents: int = 0
    writes: str = ""
    sent: dict[str, int] = field(default_factory=dict)
    received: dict[str, int] = field(default_factory=dict)
    rents: list[int] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    if NEW:
        memos: int = 0

    def handle(self, ctx, msg):
        match msg:
            case Transfer(id, to, cents, checked, reply_to):
                if not self.writes:
                    ctx.set_timer("rent", 0.1, Rent(2))
                self.writes += f"{id} "
                place = self.writes.count(" ")
                if checked:
                    ctx.run(self.pay_checked, to, cents, place, then=reply_to, pause=False)
                else:
                    self.pay(ctx, to, cents)
                    ctx.send(reply_to, place)
            case Deposit(source, serial, cents):
                self.cents += cents
                self.received[source] = self.received.get(source, 0) + 1
                if serial != self.received[source]:
                    self.faults.append(f"{msg} came as number {self.received[source]}")
                if NEW and msg.memo:
                    self.memos += 1
            case Rent(left):
                self.rents.append(left)
                self.pay(ctx, NAMES[left], 1)
                if left:
                    ctx.set_timer("rent", 0.3, Rent(left - 1))
            case Received(source, reply_to):
                ctx.send(reply_to, self.received.get(source, 0))
            case Count(reply_to):
                ctx.send(reply_to, self.writes.count(" "))
            case Statement(reply_to):
                ctx.send(reply_to, dict(vars(self)))

    def pay(self, ctx, to, cents):
        self.cents -= cents
        self.sent[to] = self.sent.get(to, 0) + 1
        memo = ["paid"] if NEW and os.environ.get("MEMOS") else []
        ctx.send(ctx.address(Account, to), Deposit(ctx.key, self.sent[to], cents, *memo))

    def pay_checked(self, ctx, to, cents, place):
        """Each ask must find exactly the deposits that were sent before it."""
        asks = []
        for _ in range(2):
            ask = ctx.ask(ctx.address(Account, to), Received, ctx.key, timeout=None)
            asks.append((ask, self.sent.get(to, 0)))
            self.pay(ctx, to, cents)
        for ask, expected in asks:
            if (found := (yield from ask)) != expected:
                self.faults.append(f"an ask to {to} found {found} deposits, and not {expected}")
        return place


@dataclass
class Branch(Durable):
    calls: int = 0

    def handle(self, ctx, msg):
        self.calls += 1
        ctx.send(msg.reply_to, self.calls)


MESSAGES = [Transfer, Deposit, Received, Count, Rent, Statement]
KINDS = [Account, Branch] if NEW else [Account]


async def customer(node, bank, name, note, now, stop, pause):
    """Call `note(id, account, what, began, ended, answer)` for each ask that ends."""
    for number in itertools.count():
        if stop.is_set():
            return
        key, id, began = random.choice(NAMES), f"{name}.{number}", now()
        account, what = bank.address(Account, key), random.choice(ASKS)
        try:
            if what == "read":
                answer = await node.runtime.ask(account, Count)
            else:
                details = id, random.choice(NAMES), random.randint(1, 99), what == "flow"
                answer = await node.runtime.ask(account, Transfer, *details)
        except AskFailedError as error:
            answer = str(error)
        note(id, key, what, began, now(), answer)
        await trio.sleep(random.uniform(0, pause))


async def audit(node, bank, patience):
    """Return every statement, once no deposit or rent is due, or else as they are by then."""
    deadline, before = trio.current_time() + patience, None
    while True:
        answers = await node.runtime.ask_all([bank.address(Account, n) for n in NAMES], Statement)
        found = {key: answer.unwrap() for key, answer in zip(NAMES, answers.values(), strict=True)}
        if (found == before and not _unfinished(found)) or trio.current_time() > deadline:
            return found
        before = found
        await trio.sleep(patience / 200)


def _unfinished(statements):
    return [
        f"{key} sent {count} deposits to {to}, which got {statements[to]['received'].get(key)}"
        for key, statement in statements.items()
        for to, count in statement["sent"].items()
        if count != statements[to]["received"].get(key)
    ] + [
        f"{key} paid the rents {statement['rents']}"
        for key, statement in statements.items()
        if statement["writes"] and statement["rents"] != [2, 1, 0]
    ]


def violations(history, statements, *, flows_may_fail=True):
    """Say how the promises were broken."""
    found = _unfinished(statements)
    if total := sum(statement["cents"] for statement in statements.values()):
        found.append(f"the total is off by {total}")
    answered = defaultdict(list)
    for id, key, what, began, ended, answer in history:
        if isinstance(answer, int):
            answered[key].append((id, what != "read", began, ended, answer))
        elif what != "flow" or not flows_may_fail:
            found.append(f"the ask {id} failed: {answer}")
    for key, statement in statements.items():
        writes = statement["writes"].split()
        found += statement["faults"]
        found += [f"{id} was made twice" for id, count in Counter(writes).items() if count > 1]
        for id, is_write, _, _, answer in answered[key]:
            if answer > len(writes) or (is_write and writes[answer - 1] != id):
                found.append(f"{id} was answered with {answer}, and that write is lost")
        found += _out_of_order(answered[key])
    return found


def _out_of_order(asks):
    """Answers fix the order of a counter's history, so it is linearizable if time agrees."""
    events = [(ask[2 + is_end], is_end, ask) for ask in asks for is_end in (0, 1)]
    highest = 0
    for _, is_end, (id, is_write, _, _, answer) in sorted(events):
        if is_end:
            highest = max(highest, answer)
        elif answer < highest + is_write:
            yield f"{id} got {answer}, though it began after another had got {highest}"
