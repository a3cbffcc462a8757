"""examples/gateway.py, against its own devices and against scripted ones."""

import sqlite3
from contextlib import closing, suppress
from functools import partial
from itertools import pairwise

import trio
from example_support import either_signal, load, run, start

from swactor_trio.testing import simulate

gateway = load("gateway.py")


def rows(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT * FROM readings").fetchall()


class Scripted:
    """Takes `delay(n)` seconds over poll n, or hangs up if that is `None`. Keeps a record."""

    def __init__(self, delay):
        self.delay = delay
        self.polls, self.answered = [], []
        self.connections = self.open = self.overlaps = 0

    async def serve(self, stream):
        self.connections += 1
        with suppress(trio.BrokenResourceError):
            while await stream.receive_some(1):
                self.polls.append(trio.current_time())
                serial, self.overlaps = len(self.polls), self.overlaps + self.open
                if (delay := self.delay(serial)) is None:
                    return
                self.open += 1
                early = None
                with trio.move_on_after(delay):
                    early = await stream.receive_some(1)
                self.open -= 1
                if early is not None:  # The gateway gave up, or polled again.
                    self.overlaps += len(early)
                    return
                for byte in gateway.ANSWER.pack(serial, 200):
                    await stream.send_all(bytes([byte]))
                self.answered.append(serial)


def poll(devices, path, seconds, period=1, seed=0):
    async def main():
        async with trio.open_nursery() as nursery:
            fleet = []
            for device in devices:
                serve = partial(trio.serve_tcp, device.serve, 0, host="127.0.0.1")
                (listener,) = await nursery.start(serve)
                fleet.append(partial(trio.open_tcp_stream, *listener.socket.getsockname()))
            await gateway.run_gateway(fleet, str(path), period, 0, partial(trio.sleep, seconds))
            nursery.cancel_scope.cancel()

    simulate(main, seed=seed)


def test_the_status_has_the_quick_and_names_the_slow_and_the_down(tmp_path, capsys):
    poll([Scripted(lambda _, d=delay: d) for delay in (0, 1, None, 0)], tmp_path / "db", 12)
    lines = [line.partition(" s  ")[2] for line in capsys.readouterr().out.splitlines()]
    assert lines == ["2 of 4 answered, mean 20.0 C; slow: [1]; down: [2]"] * 3


def test_reconnecting_backs_off_up_to_a_limit_and_starts_again_after_a_reading(tmp_path):
    device = Scripted(lambda serial: 0 if serial == 9 else None)
    poll([device], tmp_path / "db", 200)
    gaps = [after - before for before, after in pairwise(device.polls)]
    for gap, longest in zip(gaps[:11], [1, 2, 4, 8, 16, 32, 60, 60, None, 1, 2], strict=True):
        assert longest is None or longest * 0.75 <= gap <= longest + 0.1


def test_polls_never_overlap_and_the_last_one_in_flight_is_stored(tmp_path):
    for seed in range(5):
        # Timers and status queries come far faster than these answer.
        devices = [Scripted(lambda _: 1.5), Scripted(lambda serial: (0.3, 1, 9, None)[serial % 4])]
        poll(devices, tmp_path / f"{seed}", 30 + seed / 3, period=0.01, seed=seed)
        assert [device.overlaps for device in devices] == [0, 0]
        assert len(devices[0].answered) == len(devices[0].polls) > 15
        assert devices[0].connections == 1 < devices[1].connections
        given = [(n, serial) for n, device in enumerate(devices) for serial in device.answered]
        assert sorted(row[:2] for row in rows(tmp_path / f"{seed}")) == given


def test_a_simulated_day_replays_from_its_seed_in_another_process(tmp_path):
    def day(seed, folder):
        (folder := tmp_path / folder).mkdir()
        status, out, err = run(
            "gateway.py", "--simulate", seed, "--devices", 2, "--period", 900, cwd=folder
        )
        assert (status, err) == (0, "")
        return out, rows(folder / "readings.db")

    out, readings = first = day(7, "first")
    assert first == day(7, "again") != day(8, "other")
    assert 85_000 < readings[-1][2] < 86_403
    assert f"gave {len(readings)} readings" in out


@either_signal
def test_every_reading_is_in_the_database_after_a_signal(tmp_path, number):
    with start("gateway.py", "--period", 0.01, "--devices", 50, cwd=tmp_path) as program:
        program.expect("of 50 answered")
        status, out, err = program.finish(number)
    assert (status, err) == (0, "")
    readings = rows(tmp_path / "readings.db")
    assert len({row[:2] for row in readings}) == len(readings) > 50
    assert f"gave {len(readings)} readings" in out
