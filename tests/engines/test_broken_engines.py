"""Every conformance check fails on an engine or clock that has the one fault it looks for."""

import asyncio
import math
import threading
import time
from dataclasses import replace
from functools import partial

import outcome
import pytest
from engine_harnesses import AsyncioHarness, asyncio_engine

from swactor_core.lowlevel import Capability, Job
from swactor_core.testing import ENGINE_CHECKS

Engine, Clock = asyncio_engine.AsyncioEngine, asyncio_engine.AsyncioClock
BROKEN = {}


def caught_by(check, complaint):
    def register(cls):
        BROKEN[check] = cls, complaint
        return cls

    return register


class Loop(Engine):
    """A sound loop, in parts that can be replaced."""

    Inbox = asyncio.Queue

    def host_worker(self, worker):
        inbox = self.Inbox()
        self._workers.append(self._loop.create_task(self.serve(worker, inbox)))
        return partial(self.deposit, worker, inbox)

    def deposit(self, worker, inbox, envelope):
        self._loop.call_soon_threadsafe(inbox.put_nowait, envelope)

    async def serve(self, worker, inbox):
        while not worker.finished:
            await self.serve_one(worker, inbox)

    async def serve_one(self, worker, inbox):
        worker.receive(await inbox.get())
        while worker.tick(1) and inbox.empty():
            await asyncio.sleep(0)


@caught_by("the_inbox_keeps_order", "out of order")
class Stacks(Loop):
    Inbox = asyncio.LifoQueue


@caught_by("the_inbox_loses_nothing", "of 5000 deposits")
class DropsRepeats(Loop):
    last = None

    def deposit(self, worker, inbox, envelope):
        if envelope is not self.last:
            self.last = envelope
            super().deposit(worker, inbox, envelope)


@caught_by("the_inbox_is_unbounded", "QueueFull")
class Bounded(Loop):
    Inbox = staticmethod(partial(asyncio.Queue, 1024))

    def deposit(self, worker, inbox, envelope):
        if threading.current_thread() is threading.main_thread():
            inbox.put_nowait(envelope)
        else:
            super().deposit(worker, inbox, envelope)


@caught_by("a_finalizer_may_interrupt_a_deposit", "deadlock")
class LocksItsInbox(Loop):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()

    def deposit(self, worker, inbox, envelope):
        if not self.lock.acquire(blocking=False):
            raise RuntimeError("deadlock")
        try:
            super().deposit(worker, inbox, envelope)
        finally:
            self.lock.release()


@caught_by("calls_on_a_worker_never_overlap", "before another had returned")
class ReceivesOnTheSendersThread(Loop):
    def deposit(self, worker, inbox, envelope):
        worker.receive(envelope)
        super().deposit(worker, inbox, envelope)


@caught_by("every_deposit_wakes_a_parked_worker", "led to no tick")
class NeverWakesTheLoop(Loop):
    def deposit(self, worker, inbox, envelope):
        self._loop.call_soon(inbox.put_nowait, envelope)


@caught_by("ticks_go_on_while_more_is_ready", "ticks stopped")
class TicksOnce(Loop):
    async def serve_one(self, worker, inbox):
        worker.receive(await inbox.get())
        worker.tick(1)


@caught_by("an_idle_worker_is_left_alone", "polls")
class Polls(Loop):
    async def serve_one(self, worker, inbox):
        while not inbox.empty():
            worker.receive(inbox.get_nowait())
        worker.tick(1)
        await asyncio.sleep(0.001)


@caught_by("a_busy_worker_still_receives", "gets no envelopes")
class IgnoresItsInboxWhileBusy(Loop):
    async def serve_one(self, worker, inbox):
        worker.receive(await inbox.get())
        while worker.tick(1):
            await asyncio.sleep(0)


@caught_by("a_busy_worker_stalls_no_other", "keeps another from running")
@caught_by("a_busy_worker_stalls_no_task", "keeps a task from running")
class NeverYields(Loop):
    async def serve_one(self, worker, inbox):
        worker.receive(await inbox.get())
        while worker.tick(1):
            pass


@caught_by("the_loop_ends_when_the_worker_has_finished", "went on")
class NeverEnds(Loop):
    async def serve(self, worker, inbox):
        while True:
            await self.serve_one(worker, inbox)


@caught_by("a_deposit_after_the_end_is_harmless", "closed")
class ClosesItsInbox(Loop):
    def deposit(self, worker, inbox, envelope):
        if worker.finished:
            raise RuntimeError("closed")
        super().deposit(worker, inbox, envelope)


class Filters(Engine):
    """Passes each job's result through `report`."""

    def spawn(self, job, done):
        return super().spawn(job, partial(self.report, done))

    def spawn_blocking(self, job, done):
        return super().spawn_blocking(job, partial(self.report, done))


@caught_by("a_task_reports_its_value_once", "called 2 times")
class ReportsTwice(Filters):
    def report(self, done, result):
        done(result)
        done(result)


@caught_by("a_blocking_call_reports_its_value_once", "not the value")
class ReportsBareValues(Filters):
    def report(self, done, result):
        done(result.unwrap())


@caught_by("a_task_reports_any_error_once", "never called")
class CatchesOnlyExceptions(Filters):
    def report(self, done, result):
        if isinstance(getattr(result, "error", Exception()), Exception):
            done(result)


@caught_by("a_blocking_call_reports_any_error_once", "not ValueError")
class SwallowsErrors(Filters):
    def report(self, done, result):
        done(outcome.Value(None) if isinstance(result, outcome.Error) else result)


@caught_by("a_task_is_done_once_whenever_it_is_cancelled", "never called")
class SaysNothingOfCancelledJobs(Filters):
    def report(self, done, result):
        if result is not None:
            done(result)


@caught_by("a_blocking_call_is_done_once_whenever_it_is_cancelled", "times")
class ReportsEveryCancel(Engine):
    def spawn_blocking(self, job, done):
        super().spawn_blocking(job, done)
        return partial(done, None)


@caught_by("a_cancelled_task_is_done_after_its_cleanup", "before the task had ended")
@caught_by("a_cancelled_blocking_call_is_done_only_when_it_has_returned", "still running")
class Abandons(Engine):
    def spawn(self, job, done):
        return self.abandoning(super().spawn, job, done)

    def spawn_blocking(self, job, done):
        return self.abandoning(super().spawn_blocking, job, done)

    def abandoning(self, start, job, done):
        first = threading.Lock()

        def once(result):
            if first.acquire(blocking=False):
                done(result)

        cancel = start(job, once)
        return lambda: (once(None), cancel())


@caught_by("a_waiting_task_stalls_nothing", "keeps another from running")
class RunsOneTaskAtATime(Engine):
    def __init__(self):
        super().__init__()
        self.lock = asyncio.Lock()

    def spawn(self, job, done):
        async def alone():
            async with self.lock:
                return await job.run_async()

        return super().spawn(Job(alone), done)


@caught_by("a_blocked_call_stalls_nothing", "had given up")
class BlocksOnTheLoop(Engine):
    def spawn_blocking(self, job, done):
        async def task():
            return job.run()

        return self.spawn(Job(task), done)


@caught_by("pinned_calls_run_in_order_on_one_thread", "before the one ahead")
class IgnoresPins(Engine):
    def spawn_blocking(self, job, done):
        return super().spawn_blocking(replace(job, pin=None, last=False), done)


@caught_by("a_cancelled_call_that_has_not_begun_is_skipped", "cancelled before it began")
class CannotSkip(Engine):
    def spawn_blocking(self, job, done):
        super().spawn_blocking(job, done)
        return bool


@caught_by("a_runtime_runs_actors_and_shuts_down", "never closed")
class ForgetsTheLastJobOfAPin(Engine):
    def spawn_blocking(self, job, done):
        return super().spawn_blocking(job, bool if job.last else done)


@caught_by("each_side_offers_only_its_own_capabilities", "only a clock can")
class ClaimsTimers(Engine):
    capabilities = Engine.capabilities | Capability.TIMERS


@caught_by("time_passes_and_never_goes_back", "went back")
class HasAnOriginPerThread(Clock):
    def now(self):
        return time.monotonic() + threading.get_native_id()


@caught_by("a_timer_fires_once_and_never_early", "early")
class TakesSecondsForMilliseconds(Clock):
    time = 0.0

    def now(self):  # It moves only as timers fire, so that no delay of the test's hides the fault.
        return self.time

    def timer(self, delay, callback):
        self.time += delay / 1000
        return super().timer(0, callback)


@caught_by("a_timer_never_fires_from_the_call_that_sets_it", "itself called back")
class FiresAtOnce(Clock):
    def timer(self, delay, callback):
        return super().timer(delay, callback) if delay else callback()


@caught_by("timers_fire_by_deadline_and_then_by_creation", "in the order")
class LeavesTiesToAsyncio(Clock):
    def __init__(self):
        super().__init__()
        self.start = self.now()

    def timer(self, delay, callback):
        return self._loop.call_at(self.start + delay, callback).cancel


@caught_by("a_cancelled_timer_never_fires", "cancelled timer fired")
class CannotCancel(Clock):
    def timer(self, delay, callback):
        super().timer(delay, callback)
        return bool


@caught_by("a_sooner_timer_from_another_thread_wakes_the_clock", "never called")
class KeepsItsFirstAlarm(Clock):
    def _fire(self):
        if self._alarm is None:
            super()._fire()


@caught_by("an_endless_timer_harms_no_other", "never called")
class OverflowsOnInfinity(Clock):
    alive = True

    def _fire(self):
        if self.alive and self._timers.next_deadline() < math.inf:
            super()._fire()
        else:
            self.alive = False  # As a thread would be after time.sleep(inf).


def run(check, cls):
    async def main():
        engine = cls() if issubclass(cls, Engine) else Engine()
        clock = cls() if issubclass(cls, Clock) else Clock()
        return await check.run(AsyncioHarness(engine, clock, patience=1))

    return asyncio.run(main(), debug=False)


@pytest.mark.parametrize("check", ENGINE_CHECKS, ids=str)
def test_a_check_fails_on_the_fault_that_it_looks_for(check):
    cls, complaint = BROKEN[check.name]
    with pytest.raises(AssertionError, match=complaint):
        run(check, cls)
