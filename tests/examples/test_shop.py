"""The shop, over real HTTP and in a simulation."""

import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager

import httpx
import pytest
import trio
from example_support import either_signal, load, run, start

from swactor_trio.testing import current_network, simulate, sweep

shop = load("shop.py")


@contextmanager
def serve(*arguments):
    with start("shop.py", "--port", 0, "--store", ":memory:", *arguments) as server:
        url = server.expect(r"http://\S+")[0]
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            yield server, client


@asynccontextmanager
async def in_memory(payments):
    app = shop.make_app(payments, "shop.db")
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://shop")
    async with app.router.lifespan_context(app), client:
        yield client


def said(response):
    return response.status_code, response.json()


def test_an_order_takes_stock_and_a_declined_one_gives_it_back():
    with serve("--flakiness", 0, "--delay", 0) as (_, client):
        client.post("/carts/ada/items", json={"item": "tea", "quantity": 2})
        declined = client.post("/carts/ada/orders", json={"card": "declined"})
        assert said(declined) == (402, {"error": "the card was declined"})
        assert client.get("/stock").json() == shop.OPENING_STOCK
        assert client.get("/carts/ada").json() == {"tea": 2}

        paid = client.post("/carts/ada/orders", json={"card": "4242"})
        assert said(paid) == (201, {"order": "ada-2", "goods": {"tea": 2}, "cents": 700})
        assert client.get("/stock").json()["tea"] == 98
        assert client.get("/carts/ada").json() == {}


def test_bad_requests_are_refused_and_harm_nobody():
    with serve() as (server, client):
        for body in (
            b"{",
            b'{"item": "gin"}',
            b'{"item": "tea", "quantity": 0}',
            b'{"item": "\xff"}',
        ):
            assert client.post("/carts/ada/items", content=body).status_code == 400
        assert client.post("/carts/ada/items", content=b" " * 2_000).status_code == 413
        assert client.post("/carts/ada/orders", json={"card": "4242"}).status_code == 409
        assert client.get("/carts/a%00b").status_code == 400
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as raw:
            raw.sendall(b"GET /stock HTTP/1.1\r\nHost: \xff\r\nConnection: close, \xff\r\n\r\n")
            raw.recv(1)
        assert client.get("/carts/ada").json() == {}
        assert server.poll() is None


@either_signal
def test_a_signal_lets_an_order_finish(number):
    with serve("--flakiness", 0, "--delay", 0.5) as (server, client), ThreadPoolExecutor() as pool:
        client.post("/carts/ada/items", json={"item": "pot"})
        order = pool.submit(client.post, "/carts/ada/orders", json={"card": "4242"})
        while client.get("/stock").json()["pot"] == 3:
            assert not order.done() or order.result().is_success
        assert server.finish(number) == (0, "", "")
        assert order.result().status_code == 201


def test_a_port_that_is_taken_is_named_without_a_traceback():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, err = run("shop.py", "--store", ":memory:", "--port", taken.getsockname()[1])
    assert (status, err.count("\n")) == (1, 1)
    assert "in use" in err


@pytest.mark.parametrize("flakiness", [0, 0.7])
def test_a_crowd_pays_for_exactly_what_leaves_the_stock(flakiness):
    statuses, seeds = Counter(), iter(range(8))

    async def main():
        payments, receipts = shop.Payments(flakiness, seed=next(seeds)), []

        async def order(name, card):
            response = await client.post(f"/carts/{name}/orders", json={"card": card})
            statuses[response.status_code] += 1
            if response.is_success:
                receipts.append(response.json())

        async with in_memory(payments) as client:
            async with trio.open_nursery() as nursery:
                for name in range(6):
                    for item in ("tea", "pot"):
                        await client.post(f"/carts/{name}/items", json={"item": item})
                    for _click in range(2):
                        nursery.start_soon(order, name, "4242" if name else "declined")
            left = (await client.get("/stock")).json()
        sold = len(receipts)
        assert left == {"tea": 100 - sold, "cup": 20, "pot": 3 - sold}
        assert len({receipt["order"].partition("-")[0] for receipt in receipts}) == sold <= 3
        assert payments.charged == {receipt["order"]: 2750 for receipt in receipts}

    sweep(main, seeds=8)
    assert set(statuses) == {201, 402, 409} | ({503} if flakiness else set())


def test_an_order_gives_up_after_four_tries_and_releases_its_goods():
    async def main():
        async with in_memory(shop.Payments(flakiness=1, delay=1)) as client:
            await client.post("/carts/ada/items", json={"item": "pot"})
            began = trio.current_time()
            response = await client.post("/carts/ada/orders", json={"card": "4242"})
            assert 4.7 <= trio.current_time() - began < 5.7
            assert (await client.get("/stock")).json() == shop.OPENING_STOCK
            return response.status_code

    assert simulate(main) == 503


def test_the_end_waits_for_an_order_whose_client_has_left():
    payments = shop.Payments(flakiness=0, delay=5)

    async def main():
        async with in_memory(payments) as client:
            await client.post("/carts/ada/items", json={"item": "tea"})
            with trio.move_on_after(1):
                await client.post("/carts/ada/orders", json={"card": "4242"})
            assert payments.charged == {}

    simulate(main)
    assert payments.charged == {"ada-1": 350}


def test_an_order_that_a_crash_cuts_short_is_finished_by_the_next_run():
    moments = iter(range(12))

    async def main():
        payments, ordering = shop.Payments(flakiness=0, delay=0.1), trio.Event()

        async def first_run():
            async with in_memory(payments) as client:
                await client.post("/carts/ada/items", json={"item": "pot"})
                ordering.set()
                await client.post("/carts/ada/orders", json={"card": "4242"})
                await trio.sleep_forever()

        current_network().start_soon("shop", first_run)
        await ordering.wait()
        await trio.sleep(0.02 * next(moments))
        current_network().crash("shop")
        charged_before = bool(payments.charged)
        async with in_memory(payments) as client:
            await trio.sleep(60)
            left, cart = [(await client.get(path)).json() for path in ("/stock", "/carts/ada")]
        sold = len(payments.charged)
        assert (left["pot"], cart) == (3 - sold, {} if sold else {"pot": 1})
        return sold and not charged_before

    assert any([simulate(main, seed=seed) for seed in range(12)])  # noqa: C419  Each must run.
