"""Tasks and blocking calls: results, cancellation, pins, and `done` exactly once."""

from collections.abc import Callable
from functools import partial
from threading import Event, get_ident

import outcome

from ...lowlevel import Cancel, Capability, Done, Job
from .trial import Calls, Trial, check, require

TASKS, BLOCKING = Capability.TASKS, Capability.BLOCKING

Start = Callable[[Callable[[], object], Done], Cancel]


class _Fatal(BaseException):
    """Stands for `SystemExit` and Ctrl-C, which an engine must report too."""


def _task(trial: Trial, fn: Callable[[], object], done: Done) -> Cancel:
    async def task() -> object:
        return fn()

    return trial.engine.spawn(Job(task), done)


def _blocking(trial: Trial, fn: Callable[[], object], done: Done, pin: object = None) -> Cancel:
    return trial.engine.spawn_blocking(Job(fn, pin=pin), done)


def _pinned(trial: Trial) -> Start:
    """A way to start calls on a new pin, which is released when the check ends."""
    pin = object()
    trial.cleanup.callback(trial.engine.spawn_blocking, Job(bool, pin=pin, last=True), Calls())
    return partial(_blocking, trial, pin=pin)


async def _parked(trial: Trial, done: Done, cleanup: Callable[[], object] = bool) -> Cancel:
    """Start a task that waits until it is cancelled."""
    began = Event()

    async def task() -> None:
        try:
            began.set()
            await trial.harness.park()
        finally:
            cleanup()

    cancel = trial.engine.spawn(Job(task), done)
    trial.cleanup.callback(cancel)
    await trial.expect(began, "a task never began")
    return cancel


async def _blocked(trial: Trial, start: Start, done: Done) -> tuple[Cancel, Event]:
    """Start a call that blocks until the returned event is set."""
    began, gate = Event(), Event()
    trial.cleanup.callback(gate.set)

    def call() -> bool:
        began.set()
        return trial.harness.block(gate)

    cancel = start(call, done)
    await trial.expect(began, "a blocking call never began")
    return cancel, gate


async def _reports_a_value(trial: Trial, start: Start) -> None:
    done, value = Calls(), object()
    start(lambda: value, done)
    result = await done.only(trial)
    require(getattr(result, "value", None) is value, f"done got {result}, not the value")


async def _reports_errors(trial: Trial, start: Start) -> None:
    for error in (ValueError(), _Fatal()):
        done = Calls()
        start(outcome.Error(error).unwrap, done)
        result = await done.only(trial)
        require(getattr(result, "error", None) is error, f"done got {result}, not {error!r}")


async def _survives_cancels(trial: Trial, start: Start) -> None:
    """Start jobs here and on other threads, and cancel them at once and after their end."""
    jobs: list[tuple[Calls, Cancel]] = []

    def start_and_cancel() -> None:
        for count in range(20):
            done = Calls()
            cancel = start(bool, done)
            jobs.append((done, cancel))
            if count % 2:
                cancel()

    def cancel_after_the_end() -> None:
        for done, cancel in jobs:
            trial.block(done.called, "done was never called")
            cancel()

    start_and_cancel()
    await trial.in_threads(start_and_cancel, start_and_cancel)
    await trial.in_threads(cancel_after_the_end)
    await trial.settle()
    most = max(len(done.results) for done, _ in jobs)
    require(most == 1, f"done was called {most} times")


@check(TASKS)
async def a_task_reports_its_value_once(trial: Trial) -> None:
    await _reports_a_value(trial, partial(_task, trial))


@check(TASKS)
async def a_task_reports_any_error_once(trial: Trial) -> None:
    await _reports_errors(trial, partial(_task, trial))


@check(TASKS)
async def a_task_is_done_once_whenever_it_is_cancelled(trial: Trial) -> None:
    await _survives_cancels(trial, partial(_task, trial))


@check(TASKS)
async def a_cancelled_task_is_done_after_its_cleanup(trial: Trial) -> None:
    done, too_soon = Calls(), list[bool]()
    cancel = await _parked(trial, done, lambda: too_soon.append(done.called.is_set()))
    await trial.in_threads(cancel, cancel)
    result = await done.only(trial)
    require(too_soon == [False], "done was called before the task had ended")
    require(result is None, f"done got {result} for a cancelled task, not None")


@check(TASKS)
async def a_waiting_task_stalls_nothing(trial: Trial) -> None:
    spy, other = trial.host(), Calls()
    await _parked(trial, Calls())
    _task(trial, bool, other)
    await trial.expect(other.called, "a waiting task keeps another from running")
    await trial.expect(spy.send(), "a waiting task keeps a worker from running")


@check(TASKS)
async def a_busy_worker_stalls_no_task(trial: Trial) -> None:
    spy, done = trial.host(), Calls()

    def start_both() -> None:
        spy.work = lambda: True
        try:
            trial.block(spy.send(), "an envelope never arrived")
            _task(trial, bool, done)
            trial.block(done.called, "a worker that always has more keeps a task from running")
        finally:
            spy.work = bool

    await trial.in_threads(start_both)


@check(BLOCKING)
async def a_blocking_call_reports_its_value_once(trial: Trial) -> None:
    for start in (partial(_blocking, trial), _pinned(trial)):
        await _reports_a_value(trial, start)


@check(BLOCKING)
async def a_blocking_call_reports_any_error_once(trial: Trial) -> None:
    for start in (partial(_blocking, trial), _pinned(trial)):
        await _reports_errors(trial, start)


@check(BLOCKING)
async def a_blocking_call_is_done_once_whenever_it_is_cancelled(trial: Trial) -> None:
    await _survives_cancels(trial, partial(_blocking, trial))


@check(BLOCKING)
async def a_cancelled_blocking_call_is_done_only_when_it_has_returned(trial: Trial) -> None:
    for start in (partial(_blocking, trial), _pinned(trial)):
        done = Calls()
        cancel, gate = await _blocked(trial, start, done)
        cancel()
        await trial.settle()
        require(not done.results, "done was called while the call was still running")
        gate.set()
        await done.only(trial)


@check(BLOCKING)
async def a_blocked_call_stalls_nothing(trial: Trial) -> None:
    spy, done, task = trial.host(), Calls(), Calls()
    await _blocked(trial, partial(_blocking, trial), done)
    await trial.expect(spy.send(), "a blocked call keeps a worker from running")
    if TASKS in trial.offered:
        _task(trial, bool, task)
        await trial.expect(task.called, "a blocked call keeps a task from running")
    require(not done.results, "nothing else ran until the blocked call had given up")


@check(BLOCKING)
async def pinned_calls_run_in_order_on_one_thread(trial: Trial) -> None:
    start, done, order, threads = _pinned(trial), Calls(), list[int](), set[int]()

    def call(place: int) -> None:
        order.append(place)
        threads.add(get_ident())

    _, gate = await _blocked(trial, start, Calls())
    for place in range(20):
        start(partial(call, place), Calls())
    await trial.settle()
    require(not order, "a pinned call began before the one ahead of it had returned")
    gate.set()
    await trial.settle()  # Its thread is idle now, and must be kept all the same.
    start(partial(call, 20), done)
    await done.only(trial)
    require(order == list(range(21)), f"pinned calls ran in the order {order}")
    require(len(threads) == 1, f"calls with one pin ran on {len(threads)} threads")


@check(BLOCKING)
async def a_cancelled_call_that_has_not_begun_is_skipped(trial: Trial) -> None:
    start, done, call = _pinned(trial), Calls(), Calls()
    _, gate = await _blocked(trial, start, Calls())
    start(call, done)()
    await trial.settle()
    gate.set()
    result = await done.only(trial)
    require(not call.results, "a call ran that was cancelled before it began")
    require(result is None, f"done got {result} for a skipped call, not None")
