"""A bank whose accounts are durable actors: many transfers at once, and standing orders on timers.

Kill it with `kill -9` at any moment, and run it again: every transfer that was answered is still
there, none was made twice, and the total is the same. To look inside its file, run
`python -m swactor_trio.cluster bank.db`.

Processes that have the same postgresql:// URL as their `--store`, and the same BANK_SECRET in their
environment, are one bank.
"""

import argparse
import os
import random
import signal
import sys
from collections import Counter
from dataclasses import dataclass, field

import trio

from swactor_core import Reply
from swactor_trio.cluster import Cluster, Durable, DurableCtx, StoreError, join_cluster
from swactor_trio.net import Node, open_node

OPENING = 100_000
"""The cents that each account is opened with."""


@dataclass(frozen=True)
class Transfer:
    """Answered with the transfer's number, among those from this account."""

    to: str
    cents: int
    reply_to: Reply[int]


@dataclass(frozen=True)
class Deposit:
    cents: int


@dataclass(frozen=True)
class StandingOrder:
    to: str
    cents: int
    every: float


@dataclass(frozen=True)
class Open:
    order: StandingOrder


@dataclass(frozen=True)
class OrderDue:
    to: str


@dataclass(frozen=True)
class Statement:
    cents: int
    sent: int
    received: int


@dataclass(frozen=True)
class GetStatement:
    reply_to: Reply[Statement]


class NotEnoughMoney(Exception):
    pass


Message = Open | Transfer | Deposit | OrderDue | GetStatement
MESSAGES = [
    *(Open, Transfer, Deposit, OrderDue, GetStatement),
    *(StandingOrder, Statement, NotEnoughMoney),
]


@dataclass
class Account(Durable[Message]):
    opened: bool = False
    cents: int = 0
    sent: int = 0
    received: int = 0
    orders: dict[str, StandingOrder] = field(default_factory=dict)

    def handle(self, ctx: DurableCtx[Message], msg: Message) -> None:
        match msg:
            case Open(order) if not self.opened:
                self.opened = True
                self.cents += OPENING
                self.orders[order.to] = order
                ctx.set_timer(order.to, order.every, OrderDue(order.to))
            case Transfer(to, cents, reply_to) if 0 < cents <= self.cents:
                self.pay(ctx, to, cents)
                ctx.send(reply_to, self.sent)  # It leaves once the debit and the deposit are saved.
            case Transfer(reply_to=reply_to):
                ctx.fail(reply_to, NotEnoughMoney())
            case Deposit(cents):
                self.cents += cents
                self.received += 1
            case OrderDue(to):
                order = self.orders[to]
                if order.cents <= self.cents:
                    self.pay(ctx, to, order.cents)
                ctx.set_timer(to, order.every, msg)
            case GetStatement(reply_to):
                ctx.send(reply_to, Statement(self.cents, self.sent, self.received))

    def pay(self, ctx: DurableCtx[Message], to: str, cents: int) -> None:
        self.cents -= cents
        self.sent += 1
        ctx.send(ctx.address(Account, to), Deposit(cents))  # Saved with the debit, handled once.


async def open_accounts(node: Node, bank: Cluster, names: list[str], every: float) -> None:
    """Each account pays rent to the next. To open one again does nothing."""
    for name, landlord in zip(names, [*names[1:], names[0]], strict=True):
        order = StandingOrder(landlord, 500, every)
        await node.runtime.send_when_ready(bank.address(Account, name), Open(order))


async def audit(node: Node, bank: Cluster) -> list[Statement] | None:
    """Return every account's statement, as of a moment with no money on its way, if one comes.

    While other processes make transfers, none may come. Then it returns `None`.
    """
    statements: list[Statement] = []
    shared = len(bank.members.value) > 1
    with trio.move_on_after(5 if shared else 30) as limit:
        while True:
            await node.runtime.wait_idle()
            accounts = [bank.address(Account, name) async for name in bank.keys(Account)]
            answers = await node.runtime.ask_all(accounts, GetStatement)
            before, statements = statements, [answer.unwrap() for answer in answers.values()]
            if statements == before and not sum(s.sent - s.received for s in statements):
                break
    return None if shared and limit.cancelled_caught else statements


async def run(options: argparse.Namespace) -> bool:
    """Make transfers for a while. Return whether the total is right."""
    names = [f"account-{number}" for number in range(options.accounts)]
    counts: Counter[str] = Counter()

    async def customer(node: Node, bank: Cluster) -> None:
        while True:
            payer, payee = random.choice(names), random.choice(names)
            account, cents = bank.address(Account, payer), random.randint(1, OPENING // 4)
            try:
                number = await node.runtime.ask(account, Transfer, payee, cents)
            except NotEnoughMoney:
                counts["refused"] += 1
            else:
                counts["made"] += 1
                if options.verbose:
                    print(f"{payer} transfer {number}: {cents} to {payee}", flush=True)

    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with open_node(messages=MESSAGES, secret=os.environ.get("BANK_SECRET")) as node:
            bank = await join_cluster(node, options.store, kinds=[Account])
            await open_accounts(node, bank, names, options.every)
            print(f"{options.customers} customers are at work", flush=True)
            async with trio.open_nursery() as nursery:
                for _ in range(options.customers):
                    nursery.start_soon(customer, node, bank)
                with trio.move_on_after(options.seconds):
                    await anext(signals)
                nursery.cancel_scope.cancel()
            statements = await audit(node, bank)
    if statements is None:
        print(f"{counts['made']:,} transfers made; the last process to leave checks the total")
        return True
    total, expected = sum(each.cents for each in statements), OPENING * len(statements)
    ever = sum(each.sent for each in statements)
    print(f"{counts['made']:,} transfers made, {counts['refused']:,} refused, {ever:,} in all runs")
    verdict = "which is right" if total == expected else f"but should hold {expected:,}"
    print(f"{len(statements):,} accounts hold {total:,} cents, {verdict}")
    return total == expected


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--store", default="bank.db", help="a file, or a postgresql:// URL")
    parser.add_argument("--accounts", type=int, default=100, help="accounts")
    parser.add_argument("--customers", type=int, default=100, help="concurrent transfers")
    parser.add_argument("--every", type=float, default=2, help="seconds between rents")
    parser.add_argument("--seconds", type=float, default=5, help="how long to run, or inf")
    parser.add_argument("--verbose", action="store_true", help="print each answered transfer")
    options = parser.parse_args()
    for name in ("accounts", "customers", "every", "seconds"):
        if not getattr(options, name) > 0:
            parser.error(f"--{name} must be more than zero")
    if "://" in options.store and len(os.environ.get("BANK_SECRET", "")) < 16:
        parser.error("banks that share a store need one BANK_SECRET, of 16 characters or more")
    try:
        sys.exit(not trio.run(run, options))
    except (StoreError, ConnectionError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
