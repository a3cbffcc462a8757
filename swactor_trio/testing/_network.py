"""A test's hold on the simulated network: machines, and the faults between them."""

import math
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVarTuple

import trio

from swactor_core.lowlevel import check_seconds

from ._sockets import Machine, Socket
from ._wires import DATABASE, Between, Wires, here

Ts = TypeVarTuple("Ts")

network: trio.lowlevel.RunVar["Network | None"] = trio.lowlevel.RunVar("network", default=None)


def current_network() -> "Network":
    """The network of the simulation that is running."""
    found = network.get() if trio.lowlevel.in_trio_run() else None
    if found is None:
        raise RuntimeError("there is no simulated network here: call it under simulate(main)")
    return found


class Network:
    """Named machines, and the faults between them. `main` runs on the machine called "main".

    A task is on the machine of the task that started it, and so are the sockets and runtimes it
    opens. A fault takes two names for the connections between those machines, one name for those
    between it and any other, or none for every connection there is.
    """

    def __init__(self, wires: Wires, nursery: trio.Nursery, log: deque[str]) -> None:
        self._wires = wires
        self._nursery = nursery
        self._log = log
        self._programs: dict[str, Callable[[], Awaitable[object]]] = {}
        self._ended: dict[str, trio.Event] = {}

    def start_soon(self, name: str, fn: Callable[[*Ts], Awaitable[object]], *args: *Ts) -> None:
        """Run `fn(*args)` as a machine, until it returns or crashes, or `main` returns.

        If it raises, the run fails.
        """
        self._nursery.start_soon(self._boot(name, partial(fn, *args)), name=name)

    async def start(self, name: str, fn: Callable[..., Awaitable[object]], *args: Any) -> Any:
        """Like `start_soon`, but wait for `task_status.started(value)`, and return the value."""
        run = self._boot(name, partial(fn, *args, task_status=trio.TASK_STATUS_IGNORED))
        return await self._nursery.start(run, name=name)

    @contextmanager
    def on(self, name: str) -> Iterator[None]:
        """Put whatever the block opens or starts on this machine, which is made if it is new."""
        machine = self._wires.machines.get(name)
        token = here.set(machine if machine and not machine.crashed else self._new_machine(name))
        try:
            yield
        finally:
            here.reset(token)

    def partition(self, one: str | None = None, other: str | None = None) -> None:
        """Hold back all traffic, and new dials too, until `heal`."""
        _override(self._wires.partitions, self._between("partition", one, other), True)

    def freeze(self, one: str | None = None, other: str | None = None) -> None:
        """Hold back the traffic of the connections that exist now, until `heal`. New ones work."""
        for sock in self._sockets(self._between("freeze", one, other)):
            sock.frozen = True

    def delay(self, seconds: float, one: str | None = None, other: str | None = None) -> None:
        """Make whatever is sent from now on take `seconds` longer to arrive, until `heal`."""
        check_seconds("a delay", seconds)
        if seconds == math.inf:
            raise ValueError("a delay must end: use partition or freeze")
        _override(self._wires.delays, self._between(f"delay {seconds:g} s", one, other), seconds)
        self._wires.longest_delay = max(self._wires.longest_delay, seconds)

    def cut(self, one: str | None = None, other: str | None = None) -> None:
        """Reset the connections that exist now, losing what is on its way. New ones work."""
        between = self._between("cut", one, other)
        for sock in self._sockets(between):
            sock.reset()
        self._wires.cuts.update(
            name for name in self._wires.machines if between.covers(name, DATABASE)
        )

    def stall(self, name: str) -> None:
        """Let nothing reach a machine or leave it, the database's answers included, until `heal`.

        To the others it is as a process that has been stopped. Its own clock and code go on.
        """
        _override(self._wires.partitions, self._between("stall", name, None), True)

    def heal(self, one: str | None = None, other: str | None = None) -> None:
        """End partitions, freezes and delays. What was held back arrives."""
        between = self._between("heal", one, other)
        _override(self._wires.partitions, between, False)
        _override(self._wires.delays, between, 0.0)
        for sock in self._sockets(between):
            sock.frozen = False
            sock.flush()
        held, self._wires.held = self._wires.held, []
        for land in held:
            land()

    def crash(self, name: str) -> None:
        """Kill a machine: it sends nothing more, its peers are reset, and its code is cancelled."""
        if name == "main":
            raise ValueError("main runs the test, so it cannot crash: give the code a machine")
        self._between("crash", name, None)
        machine = self._wires.machines[name]
        machine.crashed = True
        for sock in list(self._wires.sockets):
            if sock.machine is machine:
                sock.abort()
        while machine.on_crash:
            machine.on_crash.popitem()[1]()

    def restart(self, name: str) -> None:
        """Run a machine's function again, after a crash if it is still running."""
        self._check_restartable(name)
        if not self._wires.machines[name].crashed:
            self.crash(name)
        self._between("restart", name, None)
        if name in self._programs:
            self.start_soon(name, self._programs[name])
        else:  # The database has lost nothing that it had committed.
            self._new_machine(name)

    async def chaos(
        self, seconds: float, *, every: float = 10.0, crash: Iterable[str] = ()
    ) -> None:
        """Cause seeded faults for `seconds`, one `every` so many on average, and then heal all.

        Only the machines named in `crash` are crashed. They are restarted. Once a node has joined
        a `postgresql://` store, machines are also stalled, and the database is taken away.
        """
        check_seconds("seconds", seconds)
        if not every > 0:
            raise ValueError(f"every must be more than zero seconds, not {every!r}")
        victims = [crash] if isinstance(crash, str) else sorted(crash)
        for name in victims:
            self._check_restartable(name)
        random, machines = self._wires.random, self._wires.machines

        def slow(one: str, other: str) -> None:
            self.delay(random.uniform(0, every), one, other)

        def mend(*_: str) -> None:
            self.heal()
            for name in (*victims, DATABASE):
                if name in machines and machines[name].crashed:
                    self.restart(name)

        faults: list[Callable[[str, str], None]]
        faults = [self.partition, self.freeze, self.cut, slow, mend, mend]
        if victims:
            faults.append(lambda *_: self.crash(random.choice(victims)))
        of_clusters: list[Callable[[str, str], None]]
        of_clusters = [lambda one, _: self.stall(one), lambda *_: self.crash(DATABASE)]
        with trio.move_on_after(seconds):
            while True:
                await trio.sleep(random.expovariate(1 / every))
                names = list(machines)
                one, other = random.sample(names, 2) if len(names) > 1 else names * 2
                random.choice(faults + of_clusters * (DATABASE in machines))(one, other)
        mend()

    def _check_restartable(self, name: str) -> None:
        if name not in self._programs and (name != DATABASE or name not in self._wires.machines):
            raise LookupError(f"no machine called {name!r} was given a function to start")

    def _new_machine(self, name: str) -> Machine:
        if not isinstance(name, str) or not name:
            raise TypeError(f"a machine's name comes first, and is a str, not {name!r}")
        self._wires.machines[name] = machine = Machine(name)
        return machine

    def _boot(self, name: str, program: Callable[..., Any]) -> Callable[..., Awaitable[None]]:
        before = self._wires.machines.get(name)
        if before is not None and not before.crashed:
            raise ValueError(f"there is already a machine called {name!r}")
        machine, scope = self._new_machine(name), trio.CancelScope()
        machine.on_crash[scope] = scope.cancel
        previous, ended = self._ended.get(name), trio.Event()
        self._programs[name], self._ended[name] = program, ended

        async def run(**status: Any) -> None:
            here.set(machine)
            try:
                if previous is not None:
                    await previous.wait()
                with scope:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    await program(**status)
            except Exception:
                if not machine.crashed:
                    raise
            finally:
                ended.set()

        return run

    def _between(self, fault: str, one: str | None, other: str | None) -> Between:
        known = self._wires.machines
        for name in (one, other):
            if name is not None and name not in known:
                raise LookupError(f"no machine is called {name!r}: there are {', '.join(known)}")
        between = Between(one, other)
        self._log.append(f"{self._wires.timeline.now:.6f} {fault}: {between}")
        return between

    def _sockets(self, between: Between) -> list[Socket]:
        return [
            sock
            for sock in self._wires.sockets
            if sock.peer is not None and between.covers(sock.machine.name, sock.peer.machine.name)
        ]


def _override(table: dict[Between, Any], between: Between, value: object) -> None:
    table.pop(between, None)
    table[between] = value
