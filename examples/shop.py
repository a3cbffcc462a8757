"""A shop with a JSON API. It needs Starlette and Hypercorn.

Each cart is an actor, and so is the stock. An order reserves its goods, pays through a stand-in
that often fails, and releases the goods if it cannot pay. The card "declined" is always declined.
SIGTERM or Ctrl-C lets the orders that are under way finish.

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
from dataclasses import asdict, dataclass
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

    from swactor_core import Actor, Address, Ctx, Escalate, Flow, Reply, Resume
    from swactor_trio import TrioRuntime, open_runtime
except ModuleNotFoundError as missing:
    sys.exit(f'shop: {missing}. In the project\'s folder, run: pip install ".[examples]"')

Goods = dict[str, int]  # How many of each item.

PRICES = {"tea": 350, "cup": 900, "pot": 2400}  # In cents.
OPENING_STOCK = {"tea": 100, "cup": 20, "pot": 3}
RETRY_AFTER = (0.1, 0.2, 0.4)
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
class Look:
    reply_to: Reply[Goods]


@dataclass(frozen=True)
class Reserve:
    goods: Goods
    reply_to: Reply[None]


@dataclass(frozen=True)
class Release:
    goods: Goods
    reply_to: Reply[None]


StockMessage = Look | Reserve | Release


class Stock(Actor[StockMessage]):
    """What is left to sell. A reservation takes all of its goods, or none."""

    def __init__(self, goods: Goods) -> None:
        self.left = Counter(goods)

    def handle(self, ctx: Ctx[StockMessage], msg: StockMessage) -> None:
        match msg:
            case Look(reply_to):
                ctx.send(reply_to, dict(self.left))
            case Reserve(goods, reply_to) if short := Counter(goods) - self.left:
                ctx.fail(reply_to, Refused(f"not enough in stock: {', '.join(short)}"))
            case Reserve(goods, reply_to):
                self.left.subtract(goods)
                ctx.send(reply_to, None)
            case Release(goods, reply_to):
                self.left.update(goods)
                ctx.send(reply_to, None)


@dataclass(frozen=True)
class Receipt:
    order: str
    goods: Goods
    cents: int


@dataclass(frozen=True)
class Add:
    item: str
    quantity: int
    reply_to: Reply[Goods]


@dataclass(frozen=True)
class Order:
    card: str
    reply_to: Reply[Receipt]


CartMessage = Look | Add | Order


class Cart(Actor[CartMessage]):
    """One customer's goods. Its messages wait during an order, so a double click buys once."""

    def __init__(self, name: str, stock: Address[StockMessage], payments: Payments) -> None:
        self.name, self.stock, self.payments = name, stock, payments
        self.goods: Goods = {}
        self.orders = 0

    def handle(self, ctx: Ctx[CartMessage], msg: CartMessage) -> None:
        match msg:
            case Look(reply_to):
                ctx.send(reply_to, dict(self.goods))
            case Add(item, quantity, reply_to):
                self.goods[item] = self.goods.get(item, 0) + quantity
                ctx.send(reply_to, dict(self.goods))
            case Order(card, reply_to):
                ctx.run(self.order, card, then=reply_to)

    def order(self, ctx: Ctx[CartMessage], card: str) -> Flow[Receipt]:
        if not self.goods:
            raise Refused("the cart is empty")
        self.orders += 1
        cents = sum(PRICES[item] * quantity for item, quantity in self.goods.items())
        receipt = Receipt(f"{self.name}-{self.orders}", dict(self.goods), cents)
        yield from ctx.ask(self.stock, Reserve, receipt.goods)
        try:
            yield from self.pay(ctx, receipt, card)
        except Exception:
            yield from ctx.ask(self.stock, Release, receipt.goods)
            raise
        self.goods.clear()
        return receipt

    def pay(self, ctx: Ctx[CartMessage], receipt: Receipt, card: str) -> Flow[None]:
        charge = partial(self.payments.charge, receipt.order, card, receipt.cents)
        for delay in RETRY_AFTER:
            try:
                return (yield from ctx.spawn_task(charge))
            except ConnectionError:
                yield from ctx.sleep(delay)
        yield from ctx.spawn_task(charge)


class Shop:
    """The actors, as the routes see them."""

    def __init__(self, runtime: TrioRuntime, payments: Payments, goods: Goods) -> None:
        self.runtime, self.payments = runtime, payments
        # A restart would forget what has been sold, so a failure of the stock ends the server.
        self.stock = runtime.spawn(Stock, goods, supervise=Escalate())
        self.carts: dict[str, Address[CartMessage]] = {}

    def cart(self, name: str) -> Address[CartMessage]:
        if name not in self.carts:
            self.carts[name] = self.runtime.spawn(
                Cart, name, self.stock, self.payments, supervise=Resume()
            )
        return self.carts[name]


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
    cart = shop.carts.get(request.path_params["name"])  # Looking makes no actor.
    return JSONResponse({} if cart is None else await shop.runtime.ask(cart, Look))


async def add_item(request: Request) -> JSONResponse:
    shop: Shop = request.app.state.shop
    body = msgspec.json.decode(await request.body(), type=AddBody)
    cart = shop.cart(request.path_params["name"])
    return JSONResponse(await shop.runtime.ask(cart, Add, body.item, body.quantity))


async def place_order(request: Request) -> JSONResponse:
    shop: Shop = request.app.state.shop
    body = msgspec.json.decode(await request.body(), type=OrderBody)
    if (cart := shop.carts.get(request.path_params["name"])) is None:
        raise Refused("the cart is empty")
    return JSONResponse(asdict(await shop.runtime.ask(cart, Order, body.card)), 201)


# What a flow raises comes out of `runtime.ask` as itself, so Starlette can map it to a status.
STATUSES: Mapping[type[Exception], int] = {
    msgspec.DecodeError: 400,
    UnicodeDecodeError: 400,
    ClientDisconnect: 400,
    Declined: 402,
    Refused: 409,
    ConnectionError: 503,
}


async def explain(status: int, request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"error": str(error)}, status)


def make_app(payments: Payments, goods: Goods = OPENING_STOCK) -> Starlette:
    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with open_runtime(grace=GRACE) as runtime:
            app.state.shop = Shop(runtime, payments, goods)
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
    parser.add_argument("--flakiness", type=float, default=0.3, help="share of payments that fail")
    parser.add_argument("--delay", type=float, default=0.05, help="seconds that a payment takes")
    options = parser.parse_args()
    for name, most in {"port": 65535, "flakiness": 1, "delay": 2}.items():
        if not 0 <= getattr(options, name) <= most:
            parser.error(f"--{name} must be from 0 to {most}")
    app = make_app(Payments(options.flakiness, options.delay))
    try:
        trio.run(run, app, options.host, options.port)
    except* OSError as group:
        sys.exit(f"shop: {first_error(group)}")


if __name__ == "__main__":
    main()
