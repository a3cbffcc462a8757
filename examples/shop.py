"""A shop with a JSON API. It needs Starlette and Hypercorn.

Each cart is a durable actor, and so is the stock. An order reserves its goods, pays through a
stand-in that often fails, and releases the goods if it cannot pay. The card "declined" is always
declined. SIGTERM or Ctrl-C lets the orders that are under way finish. After `kill -9`, the next run
finishes them.

    curl localhost:8000/stock
    curl localhost:8000/carts/ada/items --json '{"item": "tea", "quantity": 2}'
    curl localhost:8000/carts/ada
    curl localhost:8000/carts/ada/orders --json '{"card": "4242"}'
"""

import argparse
import random
import signal
import sys
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Annotated

try:
    import msgspec
    import trio
    from starlette.applications import Starlette
    from starlette.requests import ClientDisconnect, Request
    from starlette.responses import JSONResponse
    from starlette.routing import Route
    from web import first_error, serving

    from swactor_core import Actor, Address, Ctx, Flow, Reply
    from swactor_trio import TrioRuntime
    from swactor_trio.cluster import Cluster, Durable, DurableCtx, StoreError, join_cluster
    from swactor_trio.net import RemoteError, open_node
except ModuleNotFoundError as missing:
    sys.exit(f'shop: {missing}. In the project\'s folder, run: pip install ".[examples]"')

Goods = dict[str, int]  # How many of each item.

PRICES = {"tea": 350, "cup": 900, "pot": 2400}  # In cents.
OPENING_STOCK = {"tea": 100, "cup": 20, "pot": 3}
RETRY_AFTER = (0.1, 0.2, 0.4)
STOCK = "all"  # The key of the one stock.
GO_ON_AFTER = 10
LONGEST_BODY = 1_000
GRACE = 10


class Refused(Exception):
    """An order cannot be filled: the cart is empty, or the goods are sold out."""


class Declined(Exception):
    """The card is no good, so there is no point in trying again."""


class Payments:
    """Stands in for a payment service, which is slow and drops a share of its calls."""

    def __init__(self, flakiness: float = 0.3, delay: float = 0.05, seed: int | None = None):
        self.flakiness, self.delay, self.random = flakiness, delay, random.Random(seed)
        self.charged: dict[str, int] = {}  # By order, so that no order is charged twice.

    async def charge(self, order: str, card: str, cents: int) -> None:
        await trio.sleep(self.delay)
        if self.random.random() < self.flakiness:
            raise ConnectionError("the payment service does not answer")
        if card == "declined":
            raise Declined("the card was declined")
        self.charged.setdefault(order, cents)


@dataclass(frozen=True)
class Receipt:
    order: str
    goods: Goods
    cents: int


@dataclass(frozen=True)
class Charge:
    receipt: Receipt
    card: str
    reply_to: Reply[None]


class Cashier(Actor[Charge]):
    """Has the payment service. A durable actor holds only what can be saved, and looks this up."""

    def __init__(self, payments: Payments) -> None:
        self.payments = payments

    def handle(self, ctx: Ctx[Charge], msg: Charge) -> None:
        order, cents = msg.receipt.order, msg.receipt.cents
        ctx.spawn_task(self.payments.charge, order, msg.card, cents, then=msg.reply_to)


@dataclass(frozen=True)
class Look:
    reply_to: Reply[Goods]


@dataclass(frozen=True)
class Reserve:
    order: str
    goods: Goods
    reply_to: Reply[None]


@dataclass(frozen=True)
class Release:
    order: str
    reply_to: Reply[None]


@dataclass(frozen=True)
class Sold:
    order: str


StockMessage = Look | Reserve | Release | Sold


@dataclass
class Stock(Durable[StockMessage]):
    """What is left to sell. An order reserves all of its goods or none, and only once."""

    left: Counter[str] = field(default_factory=lambda: Counter(OPENING_STOCK))
    reserved: dict[str, Goods] = field(default_factory=dict)

    def handle(self, ctx: DurableCtx[StockMessage], msg: StockMessage) -> None:
        match msg:
            case Look(reply_to):
                ctx.send(reply_to, dict(self.left))
            case Reserve(order, _, reply_to) if order in self.reserved:
                ctx.send(reply_to, None)
            case Reserve(_, goods, reply_to) if short := Counter(goods) - self.left:
                ctx.fail(reply_to, Refused(f"not enough in stock: {', '.join(short)}"))
            case Reserve(order, goods, reply_to):
                self.reserved[order] = goods
                self.left.subtract(goods)
                ctx.send(reply_to, None)
            case Release(order, reply_to):
                self.left.update(self.reserved.pop(order, {}))
                ctx.send(reply_to, None)
            case Sold(order):
                del self.reserved[order]


@dataclass(frozen=True)
class Add:
    item: str
    quantity: int
    reply_to: Reply[Goods]


@dataclass(frozen=True)
class Order:
    card: str
    reply_to: Reply[Receipt]


@dataclass(frozen=True)
class GoOn:
    """Sent by a timer, if an order was left unfinished."""


CartMessage = Look | Add | Order | GoOn


@dataclass
class Cart(Durable[CartMessage]):
    """One customer's goods. Its messages wait during an order, so a double click buys once.

    A flow dies with the process. So an order is saved first, with a timer that starts it again, and
    each of its steps can be repeated without harm.
    """

    goods: Counter[str] = field(default_factory=Counter)
    orders: int = 0
    unfinished: tuple[Receipt, str] | None = None  # With its card.

    def handle(self, ctx: DurableCtx[CartMessage], msg: CartMessage) -> None:
        match msg:
            case Look(reply_to):
                ctx.send(reply_to, dict(self.goods))
            case Add(item, quantity, reply_to):
                self.goods[item] += quantity
                ctx.send(reply_to, dict(self.goods))
            case Order(_, reply_to) if not self.goods:
                ctx.fail(reply_to, Refused("the cart is empty"))
            case Order(card, reply_to):
                self.unfinished = self.unfinished or (self.next_receipt(ctx.key), card)
                ctx.run(self.order, *self.unfinished, reply_to)
            case GoOn() if self.unfinished:
                ctx.run(self.order, *self.unfinished, None)

    def next_receipt(self, name: str) -> Receipt:
        self.orders += 1
        cents = sum(PRICES[item] * quantity for item, quantity in self.goods.items())
        return Receipt(f"{name}-{self.orders}", dict(self.goods), cents)

    def order(
        self,
        ctx: DurableCtx[CartMessage],
        receipt: Receipt,
        card: str,
        reply_to: Reply[Receipt] | None,
    ) -> Flow[None]:
        stock = ctx.address(Stock, STOCK)
        ctx.set_timer("order", GO_ON_AFTER, GoOn())
        try:
            yield from ctx.ask(stock, Reserve, receipt.order, receipt.goods)
            yield from self.pay(ctx, receipt, card)
        except (Refused, Declined, ConnectionError) as error:
            # To raise would undo this step, which is to end the order.
            yield from ctx.ask(stock, Release, receipt.order)
            if reply_to is not None:
                ctx.fail(reply_to, error)
        else:
            ctx.send(stock, Sold(receipt.order))
            self.goods -= Counter(receipt.goods)
            if reply_to is not None:
                ctx.send(reply_to, receipt)
        self.unfinished = None
        ctx.cancel_timer("order")

    def pay(self, ctx: DurableCtx[CartMessage], receipt: Receipt, card: str) -> Flow[None]:
        cashier = ctx.lookup("cashier")
        assert cashier is not None
        for delay in RETRY_AFTER:
            try:
                return (yield from ctx.ask(cashier, Charge, receipt, card))
            except ConnectionError:
                yield from ctx.sleep(delay)
        yield from ctx.ask(cashier, Charge, receipt, card)


MESSAGES = [Receipt, Charge, Look, Reserve, Release, Sold, Add, Order, GoOn, Refused, Declined]


class BadName(Exception):
    """A cart's name cannot be a key."""


class Shop:
    """The actors, as the routes see them."""

    def __init__(self, runtime: TrioRuntime, cluster: Cluster) -> None:
        self.runtime, self.cluster = runtime, cluster
        self.stock = cluster.address(Stock, STOCK)

    def cart(self, name: str) -> Address[CartMessage]:
        try:
            return self.cluster.address(Cart, name)
        except ValueError as error:
            raise BadName(f"that is no name for a cart: {error}") from None


class AddBody(msgspec.Struct, forbid_unknown_fields=True):
    item: str
    quantity: Annotated[int, msgspec.Meta(ge=1, le=1_000)] = 1

    def __post_init__(self) -> None:
        if self.item not in PRICES:
            raise ValueError(f"we sell only {', '.join(PRICES)}")


class OrderBody(msgspec.Struct, forbid_unknown_fields=True):
    card: str


async def show_stock(request: Request) -> JSONResponse:
    shop: Shop = request.app.state.shop
    return JSONResponse(await shop.runtime.ask(shop.stock, Look))


async def show_cart(request: Request) -> JSONResponse:
    shop: Shop = request.app.state.shop
    cart = shop.cart(request.path_params["name"])  # Looking stores nothing.
    return JSONResponse(await shop.runtime.ask(cart, Look))


async def add_item(request: Request) -> JSONResponse:
    shop: Shop = request.app.state.shop
    body = msgspec.json.decode(await request.body(), type=AddBody)
    cart = shop.cart(request.path_params["name"])
    return JSONResponse(await shop.runtime.ask(cart, Add, body.item, body.quantity))


async def place_order(request: Request) -> JSONResponse:
    shop: Shop = request.app.state.shop
    body = msgspec.json.decode(await request.body(), type=OrderBody)
    cart = shop.cart(request.path_params["name"])
    return JSONResponse(asdict(await shop.runtime.ask(cart, Order, body.card)), 201)


# An actor's error comes out of `runtime.ask` with its class, so Starlette can map it to a status.
STATUSES: Mapping[type[Exception], int] = {
    msgspec.DecodeError: 400,
    UnicodeDecodeError: 400,
    ClientDisconnect: 400,
    BadName: 400,
    Declined: 402,
    Refused: 409,
    ConnectionError: 503,
}


async def explain(status: int, request: Request, error: Exception) -> JSONResponse:
    text = error.text if isinstance(error, RemoteError) else str(error)
    return JSONResponse({"error": text}, status)


def make_app(payments: Payments, store: str) -> Starlette:
    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with open_node(messages=MESSAGES, grace=GRACE) as node:
            node.runtime.spawn(Cashier, payments, name="cashier")
            cluster = await join_cluster(node, store, kinds=[Cart, Stock])
            app.state.shop = Shop(node.runtime, cluster)
            yield

    return Starlette(
        routes=[
            Route("/stock", show_stock),
            Route("/carts/{name}", show_cart),
            Route("/carts/{name}/items", add_item, methods=["POST"]),
            Route("/carts/{name}/orders", place_order, methods=["POST"]),
        ],
        exception_handlers={kind: partial(explain, status) for kind, status in STATUSES.items()},
        lifespan=lifespan,
        max_body_size=LONGEST_BODY,
    )


async def run(app: Starlette, host: str, port: int) -> None:
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        # The requests end first, and then the actors, which finish any order whose client left.
        async with app.router.lifespan_context(app), serving(app, host, port, GRACE) as port:
            print(f"shop at http://{host}:{port}/", flush=True)
            await anext(signals)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--host", default="127.0.0.1", help="where clients connect")
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")
    parser.add_argument("--store", default="shop.db", help="the file that keeps carts and stock")
    parser.add_argument("--flakiness", type=float, default=0.3, help="share of payments that fail")
    parser.add_argument("--delay", type=float, default=0.05, help="seconds that a payment takes")
    options = parser.parse_args()
    for name, most in {"port": 65535, "flakiness": 1, "delay": 2}.items():
        if not 0 <= getattr(options, name) <= most:
            parser.error(f"--{name} must be from 0 to {most}")
    app = make_app(Payments(options.flakiness, options.delay), options.store)
    try:
        trio.run(run, app, options.host, options.port)
    except* (OSError, StoreError) as group:
        sys.exit(f"shop: {first_error(group)}")


if __name__ == "__main__":
    main()
