"""The inbox, and the loop that drives a worker."""

import sys
from collections.abc import Callable
from functools import partial
from threading import Event

import outcome

from ...lowlevel import Envelope
from .trial import Calls, Spy, Trial, check, require

_BURST = 5000


async def _in_a_tick(trial: Trial, spy: Spy, call: Callable[[], object]) -> None:
    """Run `call` where a handler would."""
    returned = Calls()

    def work() -> None:
        spy.work = bool
        returned(outcome.capture(call))

    spy.work = work
    spy.send()
    await trial.expect(returned.called, "a tick never began, or a deposit in it blocked")
    result = returned.results[0]
    require(isinstance(result, outcome.Value), f"a deposit during a tick failed: {result}")


def _flood(spy: Spy, envelope: Envelope, count: int) -> None:
    for _ in range(count):
        spy.deposit(envelope)


@check()
async def the_inbox_keeps_order(trial: Trial) -> None:
    spy = trial.host()
    sent = [Envelope() for _ in range(300)]

    def send(start: int) -> None:
        for envelope in sent[start : start + 100]:
            spy.deposit(envelope)

    await trial.in_threads(partial(send, 0))
    await _in_a_tick(trial, spy, partial(send, 100))
    send(200)
    await trial.expect(spy.send(), "an envelope never arrived")
    await trial.settle()
    ours = set(sent)
    require([each for each in spy.received if each in ours] == sent, "envelopes left out of order")


@check()
async def the_inbox_loses_nothing(trial: Trial) -> None:
    spy = trial.host()
    await trial.in_threads(*[partial(_flood, spy, Envelope(), _BURST // 4)] * 4)
    await trial.expect(spy.send(), "an envelope never arrived")
    count = len(spy.received) - 1
    require(count == _BURST, f"{count} of {_BURST} deposits of one envelope arrived")


@check()
async def the_inbox_is_unbounded(trial: Trial) -> None:
    spy = trial.host()
    await _in_a_tick(trial, spy, partial(_flood, spy, Envelope(), _BURST))
    await trial.expect(spy.send(), "an envelope never arrived")
    require(len(spy.received) == _BURST + 2, "a full inbox dropped envelopes")


@check()
async def a_finalizer_may_interrupt_a_deposit(trial: Trial) -> None:
    spy = trial.host()
    finalizers, sent = Envelope(from_finalizer=True), Calls()

    def interrupt(*_: object) -> None:
        spy.deposit(finalizers)
        sent()

    def interrupted_deposit() -> None:
        # A profiler runs between any two calls, as the garbage collector may.
        envelope, profiler = Envelope(), sys.getprofile()
        sys.setprofile(interrupt)
        try:
            spy.deposit(envelope)
        finally:
            sys.setprofile(profiler)

    await _in_a_tick(trial, spy, interrupted_deposit)
    await trial.in_threads(interrupted_deposit)
    await trial.expect(spy.send(Envelope(from_finalizer=True)), "an envelope never arrived")
    require(spy.received.count(finalizers) == len(sent.results), "a finalizer's deposit was lost")


@check()
async def calls_on_a_worker_never_overlap(trial: Trial) -> None:
    spy = trial.host()
    inside, deposited = Event(), Event()

    def hold_the_tick() -> None:
        spy.work = bool
        spy.deposit(Envelope())
        inside.set()
        trial.harness.block(deposited)

    def deposit_meanwhile() -> None:
        spy.work = hold_the_tick
        spy.deposit(Envelope())
        trial.block(inside, "a tick never began")
        _flood(spy, Envelope(), 100)
        deposited.set()

    await trial.in_threads(deposit_meanwhile)
    await trial.settle()
    require(not spy.overlapped, "a call on a worker began before another had returned")


@check()
async def every_deposit_wakes_a_parked_worker(trial: Trial) -> None:
    spy = trial.host()
    await trial.settle()

    def one_at_a_time() -> None:
        for _ in range(100):
            trial.block(spy.send(), "a deposit from another thread led to no tick")

    await trial.in_threads(one_at_a_time, one_at_a_time)


@check()
async def ticks_go_on_while_more_is_ready(trial: Trial) -> None:
    spy, drained = trial.host(), Event()
    spy.work = lambda: True if spy.ticks < 200 else drained.set()
    spy.send()
    await trial.expect(drained, "ticks stopped though the last one returned True")


@check()
async def an_idle_worker_is_left_alone(trial: Trial) -> None:
    spy = trial.host()
    await trial.expect(spy.send(), "an envelope never arrived")
    ticks = spy.ticks
    for _ in range(5):
        await trial.settle()
    require(spy.ticks <= ticks + 1, "the engine polls a worker that has nothing to do")


@check()
async def a_busy_worker_still_receives(trial: Trial) -> None:
    spy = trial.host()
    spy.work = lambda: True
    for _ in range(3):
        await trial.expect(spy.send(), "a worker that always has more gets no envelopes")


@check()
async def a_busy_worker_stalls_no_other(trial: Trial) -> None:
    busy, other = trial.host(), trial.host()

    def send_to_both() -> None:
        busy.work = lambda: True
        try:
            trial.block(busy.send(), "an envelope never arrived")
            trial.block(other.send(), "a worker that always has more keeps another from running")
        finally:
            busy.work = bool

    await trial.in_threads(send_to_both)


@check()
async def the_loop_ends_when_the_worker_has_finished(trial: Trial) -> None:
    spy = trial.host()
    await trial.expect(spy.finish(), "an envelope never arrived")
    await trial.settle()
    outcome.capture(spy.send)
    await trial.settle()
    require(len(spy.received) == 1, "the loop went on after the worker had finished")


@check()
async def a_deposit_after_the_end_is_harmless(trial: Trial) -> None:
    spy = trial.host()
    await trial.expect(spy.finish(), "an envelope never arrived")
    await trial.settle()
    result = outcome.capture(spy.send)
    require(isinstance(result, outcome.Value), f"a deposit after the end failed: {result}")
