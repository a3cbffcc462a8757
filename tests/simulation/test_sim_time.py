"""Virtual time, blocking calls, and what is refused."""

import multiprocessing
import os
import queue
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress

import pytest
import trio
import trio.testing
from sim_programs import PORT, Clerk, Doer, Note, Query, a_node, server

from swactor_trio import open_runtime
from swactor_trio.testing import SimulationError, current_network, simulate


def test_linked_nodes_live_through_a_day_on_one_link():
    async def main():
        notes = []
        await current_network().start("server", server, notes)
        async with a_node() as node:
            peer = await node.connect("127.0.0.1", PORT)
            clerk = await peer.lookup("clerk")
            for hour in range(24):
                node.runtime.send_to(clerk, Note(hour))
                await trio.sleep(3600)
            return notes, peer.statistics().links, trio.current_time() // 60

    assert simulate(main) == (list(range(24)), 1, 24 * 60)


def test_timers_and_sleeps_are_exact_and_waiting_for_all_tasks_takes_no_time():
    async def main():
        times = []
        async with open_runtime() as runtime:
            doer = runtime.spawn(Doer)
            runtime.send_to(doer, lambda c: c.send_every(2, lambda c: times.append(c.now())))
            await trio.testing.wait_all_tasks_blocked()
            assert (trio.current_time(), runtime.statistics().timers) == (0, 1)
            await trio.sleep(7)
        return times, trio.current_time()

    assert simulate(main) == ([2, 4, 6], 7)


def test_an_actor_that_never_rests_does_not_stop_the_clock():
    def spin(ctx):
        ctx.send(ctx.self_addr, spin)

    async def main():
        async with open_runtime() as runtime:
            runtime.send_to(spinner := runtime.spawn(Doer), spin)
            await trio.sleep(0.05)
            runtime.kill(spinner)
        return trio.current_time()

    assert 0.05 <= simulate(main) < 0.1


@pytest.mark.parametrize(("pinned", "orders"), [(False, 6), (True, 1)])
def test_blocking_calls_use_no_thread_and_end_in_seeded_order_unless_pinned(pinned, orders):
    async def main():
        ended = []

        def start(ctx):
            for number in range(3):
                ctx.spawn_blocking(
                    threading.get_ident,
                    then=lambda _, result, n=number: ended.append((n, result.unwrap())),
                    pinned=pinned,
                )

        async with open_runtime(threaded=True) as runtime:
            runtime.send_to(runtime.spawn(Doer), start)
        return tuple(ended)

    seen = {simulate(main, seed=seed) for seed in range(40)}
    assert len(seen) == orders
    assert tuple((number, threading.get_ident()) for number in range(3)) in seen


def test_sqlite_works_in_pinned_calls_and_a_cancelled_one_is_skipped():
    async def main(database):
        def write(ctx):
            ctx.spawn_blocking(database.execute, "create table t (n)", pinned=True)
            calls = [
                ctx.spawn_blocking(database.execute, "insert into t values (?)", [n], pinned=True)
                for n in range(4)
            ]
            calls[2].cancel()

        async with open_runtime() as runtime:
            runtime.send_to(runtime.spawn(Doer), write)

    with closing(sqlite3.connect(":memory:")) as database:
        simulate(lambda: main(database))
        assert database.execute("select n from t").fetchall() == [(0,), (1,), (3,)]


def test_time_sleep_lengthens_a_blocking_call_but_in_a_handler_holds_up_everybody():
    async def main():
        async with open_runtime() as runtime:
            doer, clerk = runtime.spawn(Doer), runtime.spawn(Clerk, [])
            times = []
            for nap in (lambda c: c.spawn_blocking(time.sleep, 1000), lambda _: time.sleep(500)):
                runtime.send_to(doer, nap)
                await runtime.ask(clerk, Query, "echo", None)
                times.append(int(trio.current_time()))
                await runtime.wait_idle()
        return times

    assert simulate(main) == [0, 1500]


def test_trios_own_thread_calls_are_simulated(tmp_path):
    async def main():
        await trio.Path(tmp_path, "file").write_text("text")
        return await trio.to_thread.run_sync(threading.get_ident)

    assert simulate(main) == threading.get_ident()
    assert (tmp_path / "file").read_text() == "text"


async def setup(node):
    pass


async def start_process():
    async with a_node() as node:
        await node.start_process(setup)


async def bind_a_real_socket():
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))


async def read_a_pipe():
    reading, writing = os.pipe()
    os.close(writing)
    async with trio.lowlevel.FdStream(reading):
        await trio.lowlevel.wait_readable(reading)


REFUSED = {
    "threading.Thread": lambda: threading.Thread(target=int).start(),
    "waiting for another thread": lambda: trio.to_thread.run_sync(queue.Queue().get),
    "from_thread.run_sync": lambda: trio.to_thread.run_sync(trio.from_thread.run_sync, int),
    "a subprocess cannot": lambda: subprocess.run([sys.executable, "-c", ""]),
    "subprocess cannot be": lambda: trio.run_process([sys.executable, "-c", ""]),
    "multiprocessing": lambda: multiprocessing.Process(target=int).start(),
    "start_process": start_process,
    "socket.bind": bind_a_real_socket,
    "socketpair": lambda: trio.socket.socketpair(),
    "socket.dup": lambda: trio.socket.socket().dup(),
    "SOCK_DGRAM": lambda: trio.socket.socket(type=socket.SOCK_DGRAM),
    "wait_readable": read_a_pipe,
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_simulated_fails_the_run_by_name_even_if_the_error_is_caught(name):
    async def main():
        with suppress(Exception):
            await REFUSED[name]()

    with pytest.raises(SimulationError, match=name) as caught:
        simulate(main)
    assert "cannot be simulated" in str(caught.value)


def test_other_threads_of_the_process_keep_the_real_machine():
    asked, answers = threading.Event(), queue.SimpleQueue()

    def bystander():
        asked.wait()
        with socket.socket() as sock:
            answers.put(sock.bind(("127.0.0.1", 0)))

    async def main():
        asked.set()
        return answers.get(timeout=30)

    thread = threading.Thread(target=bystander)
    thread.start()
    assert simulate(main) is None
    thread.join()
