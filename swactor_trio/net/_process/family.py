"""A node's worker processes, and how they end together with its runtime.

When the runtime begins to shut down, so does each worker, but it stops no actor until it is
dismissed. Each step of the runtime's shutdown waits at a gate until the family has *settled*.

In one round the runtime is waited for until it is idle, and then each worker is asked to say when
it is. A worker's answer comes behind all that it sent before. So if no worker has sent anything
during a round, nobody has work and none is on its way. Workers reach each other only through this
node, so their messages are seen too.

Daemons and code outside the actors do not hold up a local shutdown, and must not hold up this one.
What they send from here comes after the idle instant, and is not counted, nor are the answers to
their asks. What a worker sends is a daemon's if the worker has heard nothing since it was last
idle.

A worker may have been sent jobs since its last `on_drain`, and hold them. So a family that is idle
drains those workers again, and goes on with its rounds. That could go on for ever, so it happens a
limited number of times for each step: enough for a flush to pass through every worker.

Once the runtime has closed, the workers are dismissed one at a time, newest first.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import trio
from trio.lowlevel import enable_ki_protection
from trio_util import move_on_when

from swactor_core import AskFailedError, lowlevel

from ... import TrioRuntime
from ..._hosting import wait_aloud
from .._link import Link, logger
from .._link.inbound import RemoteAsk
from .parent import Child, start_child
from .worker import Worker

_SPARE_DRAINS = 3
_FORCE_AFTER_GRACE = 1.0
_LULL = 1.0


class Family:
    """For Trio's thread. `links` gives all of the node's, and `patience` is its `link_timeout`."""

    def __init__(
        self,
        runtime: TrioRuntime,
        nursery: trio.Nursery,
        links: Callable[[], Iterable[Link]],
        grace: float,
        patience: float,
    ) -> None:
        self._runtime, self._nursery, self._links = runtime, nursery, links
        self._grace, self._patience = grace, patience
        self._children: list[Child] = []
        self._workers: tuple[Worker, ...] = ()  # Replaced whole, since the gate is on any thread.
        self._settled_at: list[int] = []
        self._drains = 0
        self._draining = self._just_settled = self._given_up = False
        self._closed = trio.Event()
        lowlevel.gate_shutdown(runtime, self._gate)
        lowlevel.when_runtime(runtime, "ending", partial(runtime._portal.call, self._begin))
        lowlevel.when_runtime(runtime, "closed", partial(runtime._portal.call, self._closed.set))

    # Starting.

    async def start(self, env: Mapping[str, str]) -> Child:
        child = await start_child(self._nursery, env)
        self._children = [each for each in self._children if not each.gone.is_set()] + [child]
        return child

    def adopt(self, child: Child, link: Link, levels: dict[str, int]) -> Worker:
        """Take in a child that has shaken hands."""
        worker = Worker(child, link, self._end_early)
        self._workers += (worker,)
        self._nursery.start_soon(self._tend, worker, levels, name=f"tending {child.name}")
        if self._draining:
            worker.begin_ending()
        return worker

    @enable_ki_protection
    async def _tend(self, worker: Worker, levels: dict[str, int]) -> None:
        async with move_on_when(worker.tend, levels):
            await worker.dismissed.wait()
            await self._fail_hopeless_asks(worker)
        if not worker.ending:
            self._forget(worker)

    def _forget(self, worker: Worker) -> None:
        self._workers = tuple(each for each in self._workers if each is not worker)

    # Draining together.

    def waiting_for(self) -> list[str]:
        return [f"{each.child.name}, which is busy" for each in self._workers if each.unsettled]

    def allow_drains(self) -> None:
        """Begin a new step, in which workers may be drained again."""
        self._drains = 0

    async def settle(self) -> list[int]:
        """Return when the runtime and its workers are idle, with the `_news` from before that."""
        due: list[Worker] = []
        while True:
            before = self._news()
            quiet, due = await self._round(due), []
            if not quiet:
                continue
            if self._draining and self._drains < len(self._workers) + _SPARE_DRAINS:
                due = [worker for worker in self._workers if worker.may_hold_jobs()]
            if not due:
                return before
            self._drains += 1

    async def _round(self, due: list[Worker]) -> bool:
        """Return whether all were quiet. The workers that are `due` drain first."""

        async def ask(worker: Worker) -> None:
            quiet.append(await worker.settle(marks[worker], worker in due))

        quiet: list[bool] = []
        marks = {worker: worker.mark() for worker in self._workers}
        async with move_on_when(self._closed.wait):
            await self._runtime._wait_for(
                partial(lowlevel.when_idle, self._runtime, despite_asks=True)
            )
        if await self._wait_for_outsiders():
            return False
        async with trio.open_nursery() as nursery:
            for worker in marks:
                nursery.start_soon(ask, worker)
        return all(quiet) and all(worker in marks for worker in self._workers)

    def _news(self) -> list[int]:
        return [worker.news() for worker in self._workers]

    async def _wait_for_outsiders(self) -> bool:
        """Wait for an ask that a worker has put to a third node, which may yet answer."""
        for link in self._links():
            for reply in () if link.session.kin else link.imports.asks.copy().values():
                ask = lowlevel.route_of(reply)
                if isinstance(ask, RemoteAsk) and ask.session.kin and ask.direct and ask.waiting:
                    break
            else:
                continue
            del reply  # Held here, it could not be forgotten.
            ended = trio.Event()
            ask.when_ended(partial(self._runtime._portal.call, ended.set))
            await ended.wait()
            return True
        return False

    def _begin(self) -> None:
        if not self._given_up and lowlevel.failure_of(self._runtime) is None:
            self._draining = True
            for worker in self._workers:
                worker.begin_ending()

    def _gate(self, retry: Callable[[], None]) -> bool:
        just_settled, self._just_settled = self._just_settled, False
        if just_settled or not self._workers or self._news() == self._settled_at:
            self.allow_drains()
            return True
        self._runtime._portal.call(self._nursery.start_soon, self._open_gate, retry)
        return False

    @enable_ki_protection
    async def _open_gate(self, retry: Callable[[], None]) -> None:
        self._settled_at = await self.settle()
        self._just_settled = True
        retry()

    # Ending.

    async def end(self, deadline: float) -> None:
        """End every worker gracefully, and raise the first failure."""
        await self._end(self._workers[::-1], deadline)

    def give_up(self) -> None:
        """Take note that the runtime is about to be killed, and not drained."""
        self._given_up = True

    async def abort(self) -> None:
        """End whatever is left now, and wait for it even if cancelled."""
        for worker in self._workers:
            worker.abort()
        for child in self._children:
            child.terminate()
        with trio.CancelScope(shield=True):
            for child in self._children:
                await child.gone.wait()

    async def _end_early(self, worker: Worker) -> None:
        try:
            await self._end([worker], trio.current_time() + self._grace)
        except BaseException:
            worker.abort()
            raise

    async def _end(self, workers: Sequence[Worker], deadline: float) -> None:
        def left() -> str:
            alive = (each.child.name for each in workers if not each.child.gone.is_set())
            return "\n".join(f"  the end of {name}" for name in alive)

        async def dismiss_all() -> None:
            for worker in workers:
                worker.dismiss()
                await worker.link.wait_ended()
            for worker in workers:
                await worker.wait_gone()

        if not workers:
            return
        with trio.move_on_at(deadline):
            await wait_aloud(dismiss_all, left)
        for worker in workers:
            if not worker.child.gone.is_set():
                name = worker.child.name
                logger.warning("the grace of %s s is over; killing %s", self._grace, name)
                worker.abort(_FORCE_AFTER_GRACE)
        failures = []
        for worker in workers:
            await worker.wait_gone()
            failures.append(await worker.take_failure())
            self._forget(worker)
        for failure in filter(None, failures):
            raise failure  # The others are in the log.

    async def _fail_hopeless_asks(self, worker: Worker) -> None:
        """Free a dismissed worker that waits for this node, which may run on for ever.

        An ask is hopeless when nothing has crossed the link for a while and the family is idle,
        with no timer that could bring the answer; or else when the link's timeout has passed.
        """
        replies = worker.link.inbound.replies
        while True:
            before = worker.news()
            with trio.move_on_after(max(self._patience, _LULL)):
                while before == worker.news():
                    await trio.sleep(_LULL)
                    if replies:
                        await self.settle()
                        if not self._runtime.statistics().timers:
                            break
            if before == worker.news():
                why = f"{worker.child.name} is ending, and nothing can answer its ask"
                for ask in replies.copy().values():
                    ask.fail(AskFailedError(why))
