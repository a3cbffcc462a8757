"""If one of these fails after an upgrade of Trio, mend swactor_trio/testing/_trio_internals.py."""

import runpy
import sys
from random import Random

import pytest
import trio
import trio.testing

from swactor_trio.testing import _trio_internals as internals

CHANGED = f"Trio {trio.__version__} has changed what {internals.__name__} relies on"


def seeded(main, seed):
    with internals.seeded_scheduler(Random(seed)):
        return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


@pytest.mark.parametrize(
    ("module", "name"),
    [(module, name) for module, names in internals.PRIVATE_NAMES.items() for name in names.split()],
)
def test_a_trio_that_lacks_a_private_name_is_named_as_the_cause(monkeypatch, module, name):
    monkeypatch.delattr(f"{module}.{name}")
    with pytest.raises(ImportError, match=f"Trio {trio.__version__} has no {module}.{name}. Upg"):
        runpy.run_path(internals.__file__)


def test_a_trio_that_lacks_a_private_module_is_named_as_the_cause(monkeypatch):
    monkeypatch.setitem(sys.modules, "trio._threads", None)
    with pytest.raises(ImportError, match=r"simulate and sweep rely on .* no trio\._threads"):
        runpy.run_path(internals.__file__)


def test_the_seed_alone_decides_the_order_in_which_trio_runs_tasks():
    async def main():
        order, go = [], trio.Event()

        async def task(number):
            await go.wait()
            order.append(number)

        async with trio.open_nursery() as nursery:
            for number in range(50):
                nursery.start_soon(task, number)
            await trio.sleep(1)
            go.set()
        return tuple(order)

    assert len({seeded(main, 1) for _ in range(5)}) == 1, CHANGED
    assert len({seeded(main, seed) for seed in range(5)}) == 5, CHANGED


@pytest.mark.parametrize("own_deadline", [1, 9])
def test_trio_cancels_tasks_in_the_order_of_their_age(own_deadline):
    async def main():
        order = []

        async def task(number, task_status):
            def abort(_):
                order.append(number)
                return trio.lowlevel.Abort.SUCCEEDED

            with trio.move_on_at(own_deadline):
                task_status.started()
                await trio.lowlevel.wait_task_rescheduled(abort)

        async with trio.open_nursery() as nursery:
            nursery.cancel_scope.deadline = 2
            for number in range(50):
                await nursery.start(task, number)
        return order

    order = seeded(main, 1)
    assert sorted(order) in (order, order[::-1]), CHANGED


def test_trio_starts_its_threads_where_a_simulation_stands_in():
    def start(fn, deliver, name):
        raise LookupError(name)

    with internals.threads_started_by(start), pytest.raises(LookupError, match="abs"):
        trio.run(trio.to_thread.run_sync, abs, 1)


async def test_trio_still_shows_callbacks_idle_waiters_scopes_and_ages(nursery):
    assert not internals.has_callbacks(), CHANGED
    trio.lowlevel.current_trio_token().run_sync_soon(int)
    assert internals.has_callbacks(), CHANGED

    assert not internals.has_idle_waiters(), CHANGED
    nursery.start_soon(trio.testing.wait_all_tasks_blocked, 100)
    await trio.testing.wait_all_tasks_blocked()
    assert internals.has_idle_waiters(), CHANGED

    task, (child,) = trio.lowlevel.current_task(), nursery.child_tasks
    assert internals.age_of(task) < internals.age_of(child), CHANGED
    with trio.CancelScope() as outer, trio.CancelScope() as inner:
        assert list(internals.scopes_of(task))[:2] == [inner, outer], CHANGED
