"""Runs durable actors' turns with no event loop, on the same logic and tables as a node has."""

from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar, TypeVarTuple

from swactor_core import Address, Reply, Runtime, RuntimeConfig, lowlevel
from swactor_core.testing import StepEngine, VirtualClock

from ..cluster import Durable, FailedMessage
from ..cluster._directory import Directory
from ..cluster._keeper import Keeper
from ..cluster._placement import Key, check_name
from ..cluster._routing import LocalRouter
from ..cluster._store import files
from ..cluster._store.interface import PAGE, Wanted
from ..cluster._store.sqlite import Database
from ..cluster._turns import Instance
from ..net._codec import Catalog, Entry
from ._disk import EPOCH

D = TypeVar("D", bound=Durable[Any])
M = TypeVar("M")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_TICK = 1e-9  # What the virtual clock counts in.


class _Driver:
    """The kit looks for work by itself, so little needs to be noted."""

    def __init__(self, time: Callable[[], float], set_alarm: Callable[[float], None]) -> None:
        self.time, self.set_alarm = time, set_alarm
        self.must_scan = True

    def call(self, fn: Callable[..., object], *args: object) -> None:
        fn(*args)

    def wake_scanner(self) -> None:
        self.must_scan = True

    def wake_reader(self) -> None:
        pass

    wake_writer = wake_reader


class DurableKit:
    """Durable actors on a store in memory, where nothing happens until the test says so.

    `kinds`, `messages`, `idle` and `max_active` are as for a node. Use it in a `with` block.
    """

    def __init__(
        self,
        kinds: Iterable[type[Durable[Any]]],
        messages: Iterable[Entry] = (),
        *,
        idle: float = 120.0,
        max_active: int = 100_000,
    ) -> None:
        lowlevel.check_seconds("idle", idle)
        lowlevel.check_count("max_active", max_active)
        self._limits = idle, max_active
        self._clock = VirtualClock()
        self._alarm: tuple[float, lowlevel.Cancel] | None = None
        self._directory = Directory(Catalog(messages), kinds, lambda: LocalRouter(self._keeper))
        self._db, self._close = files.open_memory()
        self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._crash()
        self._close()

    @property
    def runtime(self) -> Runtime:
        """For the plain actors and probes that durable ones talk to. A restart replaces it."""
        return self._keeper.runtime

    @property
    def engine(self) -> StepEngine:
        """Its `jobs` are the tasks and blocking calls that saved turns have started."""
        return self._engine

    def address(self, kind: type[Durable[M]], key: str) -> Address[M]:
        """The address of a durable actor. It stays valid across restarts."""
        return self._directory.address(kind, key)

    def send(self, to: Address[M], msg: M) -> None:
        """Send a message, and `settle`."""
        self.runtime.send_to(to, msg)
        self.settle()

    def ask(self, to: Address[M], make: Callable[[*Ts, Reply[T]], M], *args: *Ts) -> T:
        """Send `make(*args, reply)`, `settle`, and return the answer or raise the error.

        If the answer needs a job to end or time to pass, it raises `RuntimeError`: send a message
        that holds a `Probe`'s address instead.
        """
        ask = lowlevel.Ask(self.runtime)
        ask.send(to, ask.prepare(make, args))
        self.settle()
        if ask.outcome is None:
            ask.abandon()
            raise RuntimeError(f"{to!r} has not answered, and nothing is left to run")
        value: T
        value, error = ask.outcome
        if error is not None:
            raise error
        return value

    def settle(self) -> None:
        """Run and save turns until none is left, with those of saved sends and due timers."""
        while self._step():
            pass

    def advance(self, seconds: float) -> None:
        """Let time pass, and `settle` whenever a timer or a timeout is due."""
        self._clock.advance(seconds, self._step)

    def time(self) -> float:
        """What `ctx.time()` gives."""
        return EPOCH + self._clock.now()

    def restart(self) -> None:
        """Crash, and start again from the store. Unsaved turns and work under way are lost."""
        self._crash()
        self._start()

    def state(self, kind: type[D], key: str) -> D:
        """A copy of an actor as it is saved, or its defaults."""
        where = self._key(kind, key)
        (found,) = self._database.read([Wanted(where, True)])
        kinds, values = self._directory.kinds, self._directory.values
        actor = Instance(kinds[where.kind], where, found.state, values).actor
        assert isinstance(actor, kind)
        return actor

    def timers(self, kind: type[Durable[M]], key: str) -> dict[str, M]:
        """The message of each of an actor's saved timers, by name, soonest first."""
        rows = self._db.execute(
            "SELECT timer, message FROM mail WHERE kind = ? AND key = ? AND timer IS NOT NULL "
            "ORDER BY due, id",
            self._key(kind, key),
        )
        return {name: self._directory.values.unpack(message) for name, message in rows}

    def dead_letters(self) -> list[FailedMessage]:
        """The saved messages whose turn failed, oldest first."""
        directory = self._directory
        return [
            FailedMessage(id, directory.address_of(key), directory.values.unpack(message), error)
            for id, key, message, error in self._database.dead_letters(None, -1)
        ]

    def _key(self, kind: type[Durable[Any]], key: str) -> Key:
        return Key(self._directory.name_of(kind), check_name("a key", key))

    def _start(self) -> None:
        self._engine = StepEngine()
        runtime = Runtime(RuntimeConfig(seed=0), self._engine, self._clock)
        runtime.run()
        self._database = Database(self._db, self._store_time, "kit", [*self._directory.kinds])
        self._driver = _Driver(self.time, self._set_alarm)
        self._keeper = Keeper(runtime, self._directory, self._driver, self._clock, *self._limits)
        self._directory.router = LocalRouter(self._keeper)

    def _crash(self) -> None:
        self._keeper.close()
        lowlevel.abort(self.runtime)
        self._engine.run_until_idle()

    def _store_time(self) -> float:
        """A sum of floats may be a little over, so a reader's clock is a little ahead."""
        return self._clock.now() + (0 if self._db.in_transaction else _TICK / 2)

    def _set_alarm(self, delay: float) -> None:
        if self._alarm is not None and self._alarm[0] <= self._clock.now() + delay:
            return
        if self._alarm is not None:
            self._alarm[1]()
        self._alarm = self._clock.now() + delay, self._clock.timer(max(delay, _TICK), self._ring)

    def _ring(self) -> None:
        self._alarm = None
        self._driver.wake_scanner()

    def _step(self) -> bool:
        keeper, database = self._keeper, self._database
        if self._engine.step():
            return True
        if wanted := keeper.begin_read():
            keeper.end_read(database.read(wanted))
        elif (batch := keeper.begin_commit()) is not None:
            keeper.end_commit(database.commit(batch))
        elif self._driver.must_scan:
            self._driver.must_scan = False
            for kind in self._directory.kinds:
                self._scan(kind)
        else:
            return False
        return True

    def _scan(self, kind: str) -> None:
        names = page = self._database.keys_with_sends(kind, None)
        while len(page) == PAGE:
            page = self._database.keys_with_sends(kind, page[-1])
            names = names + page
        due = self._database.due_timers(kind, None)
        names += due.names
        while due.last is not None:
            due = self._database.due_timers(kind, due.last)
            names += due.names
        if due.wait is not None:
            self._set_alarm(due.wait + _TICK / 2)
        for name in names:
            self._keeper.hint(Key(kind, name), urgent=True)
