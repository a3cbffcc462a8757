"""The clock: time that never goes back, and timers."""

import math
from functools import partial
from threading import get_ident

from ...lowlevel import Capability
from .trial import MOMENT, Calls, Trial, check, require

TIME, TIMERS = Capability.TIME, Capability.TIMERS

_ROUNDING = 1e-6


async def _fired(trial: Trial, calls: Calls) -> object:
    await trial.harness.sleep(2 * MOMENT)
    return await calls.only(trial, "a timer's callback")


@check(TIME)
async def time_passes_and_never_goes_back(trial: Trial) -> None:
    times: list[float] = []

    def read() -> None:
        times.extend(trial.clock.now() for _ in range(100))

    read()
    await trial.in_threads(read)
    await trial.settle()
    read()
    require(times == sorted(times), "now() went back")
    require(times[-1] - times[0] > MOMENT / 2, "now() does not count the seconds that pass")


@check(TIME | TIMERS)
async def a_timer_fires_once_and_never_early(trial: Trial) -> None:
    clock, fired = trial.clock, Calls()
    due = clock.now() + MOMENT - _ROUNDING
    clock.timer(MOMENT, lambda: fired(clock.now() >= due))
    require(await _fired(trial, fired), "a timer fired early")


@check(TIMERS)
async def a_timer_never_fires_from_the_call_that_sets_it(trial: Trial) -> None:
    fired, setting = Calls(), [get_ident()]
    trial.clock.timer(0, lambda: fired(get_ident() in setting))
    setting.clear()
    require(not await _fired(trial, fired), "timer() itself called back")


@check(TIMERS)
async def timers_fire_by_deadline_and_then_by_creation(trial: Trial) -> None:
    fired, last = Calls(), Calls()
    trial.clock.timer(0, partial(fired, 0))
    trial.cleanup.callback(trial.clock.timer(3600, partial(fired, -1)))
    for place in range(1, 100):
        trial.clock.timer(MOMENT, partial(fired, place))
    trial.clock.timer(2 * MOMENT, last)
    await _fired(trial, last)
    require(fired.results == list(range(100)), f"timers fired in the order {fired.results}")


@check(TIMERS)
async def a_cancelled_timer_never_fires(trial: Trial) -> None:
    cancelled, last = Calls(), Calls()

    def set_and_cancel() -> None:  # In a callback, so that no timer can fire in between.
        cancel = trial.clock.timer(MOMENT, cancelled)
        cancel()
        cancel()
        trial.clock.timer(MOMENT, last)

    cancel_spent = trial.clock.timer(0, set_and_cancel)
    await _fired(trial, last)
    await trial.in_threads(cancel_spent)
    require(not cancelled.results, "a cancelled timer fired")


@check(TIMERS)
async def a_sooner_timer_from_another_thread_wakes_the_clock(trial: Trial) -> None:
    fired = Calls()
    trial.cleanup.callback(trial.clock.timer(3600, fired))
    await trial.settle()
    await trial.in_threads(partial(trial.clock.timer, MOMENT, fired))
    await _fired(trial, fired)


@check(TIMERS)
async def an_endless_timer_harms_no_other(trial: Trial) -> None:
    fired = Calls()
    trial.cleanup.callback(trial.clock.timer(math.inf, fired))
    await trial.settle()
    trial.clock.timer(MOMENT, fired)
    await _fired(trial, fired)
