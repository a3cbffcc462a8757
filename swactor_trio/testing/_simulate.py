"""One seeded run, and a sweep over many."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import trio

from ._garbage import collect_on_demand
from ._report import SimulationError
from ._run import Expected, Options, Run

T = TypeVar("T")

_one_at_a_time = threading.Lock()  # A run replaces functions that the whole process shares.


def simulate(
    main: Callable[[], Awaitable[T]],
    *,
    seed: int = 0,
    expect: Expected = (),
    time_limit: float = Options.time_limit,
    last_messages: int = Options.last_messages,
) -> T:
    """Run `main()` on virtual time and an in-memory network, and return what it returns.

    One seed gives one run. An exception from `main` comes out as itself, with a note on how to
    replay it and each runtime's `last_messages`. `SimulationError` says the same of a deadlock,
    of a run past `time_limit` simulated seconds, of what cannot be simulated, and of an actor's
    failure that no `supervise=` asked for and that is not of a type to `expect`.
    """
    return _run(main, seed, Options(expect, time_limit, last_messages), wrap=False)


def sweep(
    main: Callable[[], Awaitable[object]],
    *,
    seeds: int | Iterable[int] = 100,
    expect: Expected = (),
    time_limit: float = Options.time_limit,
    last_messages: int = Options.last_messages,
) -> None:
    """`simulate` with each of the `seeds`, or with the first so many.

    The first that fails, in whatever way, raises `SimulationError`, whose `seed` replays it.
    """
    options, seed = Options(expect, time_limit, last_messages), None
    for seed in range(seeds) if isinstance(seeds, int) else seeds:
        _run(main, seed, options, wrap=True)
    if seed is None:
        raise ValueError(f"seeds={seeds!r} would test nothing")


def _run(main: Callable[[], Awaitable[T]], seed: int, options: Options, *, wrap: bool) -> T:
    if not callable(main):
        if inspect.iscoroutine(main):
            main.close()
        raise TypeError(f"pass the async function itself, as main and not main(): got {main!r}")
    if not isinstance(seed, int):
        raise TypeError(f"a seed is an int, not {seed!r}")
    if trio.lowlevel.in_trio_run():
        raise RuntimeError("a simulation starts its own Trio run: call it from a plain `def`")
    with _one_at_a_time, collect_on_demand():
        run = Run(main, seed, options)
        try:
            result: T = run.run()
        except BaseException as error:
            if run.failure is None and wrap and isinstance(error, Exception):
                raise SimulationError(f"main raised {error!r}\n{run.report()}", seed) from error
            if run.failure is None or isinstance(error, KeyboardInterrupt):
                error.add_note(run.report())
                raise
        failure = run.failure
        del run  # So that it is collected with the rest.
    if failure is not None:
        raise failure
    return result
