"""Every private name of Trio's that a simulation needs. Each has a test of its own."""

import itertools
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from heapq import heappush
from operator import attrgetter
from random import Random
from typing import Any
from unittest.mock import patch

import trio

PRIVATE_NAMES = {
    "trio._threads": "start_thread_soon",
    "trio._core._entry_queue": "EntryQueue.size",
    "trio._core._run": """
        _r _ALLOW_DETERMINISTIC_SCHEDULING GLOBAL_RUN_CONTEXT
        CancelStatus.__attrs_post_init__ CancelStatus._children CancelStatus._tasks
        CancelStatus._scope CancelStatus.parent Deadlines.add Deadlines._heap Deadlines._active
        Runner.entry_queue Runner.waiting_for_idle Task._cancel_status Task._counter
    """,
}


def _check_trio() -> None:
    for module, names in PRIVATE_NAMES.items():
        for name in names.split():
            try:
                pkgutil.resolve_name(f"{module}:{name}")
            except (ImportError, AttributeError) as error:
                raise ImportError(
                    f"simulate and sweep rely on private names of Trio's, and Trio "
                    f"{trio.__version__} has no {module}.{name}. Upgrade swactor-trio, or run "
                    f"the simulations with a Trio that is known to work: pip install 'trio==0.35.*'"
                ) from error


_check_trio()  # Before anything below can fail with an error that explains nothing.

from trio import _threads  # noqa: E402
from trio._core import _run  # noqa: E402

_serials = itertools.count()


class _OldestFirst(set[Any]):
    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=attrgetter("_counter")))


class _OrderedStatus(_run.CancelStatus):
    __slots__ = ("_counter",)

    def __attrs_post_init__(self) -> None:
        self._counter = next(_serials)
        self._children, self._tasks = _OldestFirst(), _OldestFirst()
        super().__attrs_post_init__()


def _add_deadline(self: _run.Deadlines, deadline: float, scope: trio.CancelScope) -> None:
    heappush(self._heap, (deadline, next(_serials), scope))
    self._active += 1


@contextmanager
def seeded_scheduler(random: Random) -> Iterator[None]:
    """Make Trio's schedule depend on `random` alone.

    Trio's own switch covers the order in which tasks run. It would still cancel them in the order
    of their memory addresses, which shows as soon as giving up a wait has an effect.
    """
    with (
        patch.multiple(
            _run, _r=random, _ALLOW_DETERMINISTIC_SCHEDULING=True, CancelStatus=_OrderedStatus
        ),
        patch.object(_run.Deadlines, "add", _add_deadline),
    ):
        yield


def threads_started_by(start: Callable[..., None]) -> AbstractContextManager[object]:
    """Have `trio.to_thread.run_sync` call `start` as it would `start_thread_soon`."""
    return patch.object(_threads, "start_thread_soon", start)


def has_callbacks() -> bool:
    """Whether `run_sync_soon` has something queued."""
    return bool(_run.GLOBAL_RUN_CONTEXT.runner.entry_queue.size())


def has_idle_waiters() -> bool:
    """Whether a task is in `wait_all_tasks_blocked`."""
    return bool(_run.GLOBAL_RUN_CONTEXT.runner.waiting_for_idle)


def scopes_of(task: trio.lowlevel.Task) -> Iterator[trio.CancelScope]:
    """The cancel scopes around a task, innermost first."""
    status: _run.CancelStatus | None = task._cancel_status
    while status is not None:
        yield status._scope
        status = status.parent


def age_of(task: trio.lowlevel.Task) -> int:
    """A number that is higher for each new task."""
    return task._counter
