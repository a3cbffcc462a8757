"""For those who write engines, transports and patterns.

The callback forms here never wait. Callbacks run on any thread, and must neither block nor raise.
"""

from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

from ._address import Address, Cancel, Reply, ReplyRoute, Route, nothing, reply_route_of, route_of
from ._checks import check_count, check_plain, check_seconds
from ._context import Ctx, Handle
from ._engine import Capability, Clock, Deposit, Done, Engine, Job, Worker
from ._envelope import Envelope
from ._events import DeadLetterReason
from ._lifecycle import drain, end
from ._lifecycle.shutdown import Gate, Shutdown
from ._lifecycle.start import check_factory
from ._lifecycle.steps import UrgentStep
from ._policies import Delegate
from ._runtime import Runtime
from ._services import asks, tasks, watches
from ._services.cell import Cell
from ._services.gather import Gather, Outcomes
from ._services.handles import Owned
from ._services.reports import replies_in
from ._services.supervision import RestartBudget
from ._services.system import closed_error
from ._services.watches import Ending
from ._timer_heap import TimerHeap
from ._wiring import WiredCell, local
from ._worker.intake import Intake
from ._worker.worker import CoreWorker, invoke

__all__ = [
    "SHIELDED",
    "Ask",
    "Cancel",
    "Capability",
    "Clock",
    "Delegate",
    "Deposit",
    "Done",
    "Ending",
    "Engine",
    "Envelope",
    "Job",
    "ReplyRoute",
    "RestartBudget",
    "Route",
    "TimerHeap",
    "Worker",
    "abort",
    "after_mail",
    "ask",
    "ask_all",
    "check_count",
    "check_factory",
    "check_open",
    "check_plain",
    "check_seconds",
    "dead_letter",
    "drain_again",
    "expose_user_code",
    "failure_of",
    "forward",
    "gate_shutdown",
    "new_ask",
    "refuse",
    "replies_in",
    "reply_route_of",
    "revive",
    "route_of",
    "suspend",
    "when_closed",
    "when_ending",
    "when_failed",
    "when_idle",
    "when_room_for",
    "when_shutdown",
]


class Ask(asks.Ask):
    """A pending ask that no actor owns. Wrap it in `Reply(ask)` exactly once.

    `done(value, error)` runs once, unless `cancel()` returns `True` first.
    """

    __slots__ = ()

    def __init__(self, runtime: Runtime, done: asks.Answered) -> None:
        self.open(runtime._system, None, asks.Calling(done), nothing, None)
        self.enlist()

    @property
    def detached(self) -> bool:
        """Never, since `done` may pass the answer on."""
        return False


def new_ask(runtime: Runtime, make: Callable[..., Any], args: tuple[Any, ...]) -> asks.Ask:
    """Prepare an ask for its `send` or `run_now`.

    Its `outcome` is `None`, then `(value, error)`, unless `notify(done)` names a callback in time.
    """
    pending = asks.Ask()
    pending.outcome = None
    return pending.open(runtime._system, None, None, make, args)


def ask(
    runtime: Runtime,
    to: Address[Any],
    make: Callable[..., Any],
    args: tuple[Any, ...],
    done: asks.Answered,
) -> Callable[[], bool]:
    """Send `make(*args, reply)`, and call `done(value, error)` once.

    The returned function gives up, and says whether it was in time to keep `done` from running.
    """
    pending = asks.Ask().open(runtime._system, None, asks.Calling(done), make, args)
    pending.send(to)
    return pending.cancel


def ask_all(
    runtime: Runtime,
    targets: Iterable[Address[Any]],
    make: Callable[..., Any],
    args: tuple[Any, ...],
    timeout: float | None,
    done: Callable[[Outcomes], object],
) -> Cancel:
    """Ask each target, and call `done` with all the outcomes."""
    check_open(runtime)
    gather = Gather(runtime._system, None, targets, done)
    gather.send(make, args, timeout)
    return gather.cancel


def check_open(runtime: Runtime) -> None:
    """Raise `RuntimeClosedError` if the runtime's last actor has ended at shutdown."""
    if runtime._system.closed:
        raise closed_error()


def dead_letter(
    runtime: Runtime,
    to: Address[Any],
    msg: object,
    reason: DeadLetterReason,
    cause: Exception | None = None,
) -> None:
    """Report a message that will never be handled, and fail the asks that it carries."""
    runtime._system.reports.dead_letter(to, msg, reason, cause)


def when_idle(
    runtime: Runtime, callback: Callable[[], object], *, despite_asks: bool = False
) -> Cancel:
    """Call back at an instant when there is no message to handle, and no ask or work pending.

    With `despite_asks`, pending asks and the mail of actors that wait to restart do not count.
    """
    return runtime._idleness.wait(callback, despite_asks=despite_asks)


def gate_shutdown(runtime: Runtime, gate: Gate) -> None:
    """Call `gate(retry)` before each step of a graceful shutdown, when idle despite asks.

    A step stops an actor, fails asks that nothing can answer, or closes the runtime. It is taken
    if every gate returns `True`. A gate that returns `False` calls `retry()` later, from any
    thread, and is consulted again at the next idle instant. `abort` passes every gate.
    """
    runtime._shutdown.gates.append(gate)


def drain_again(actor: Address[Any]) -> bool:
    """During shutdown, queue one more `on_drain` for an actor. Return `False` if it has none."""
    cell = local(actor)
    if not cell.has("on_drain"):
        return False
    cell.worker.call(drain.drain_again, cell)
    return True


def when_shutdown(runtime: Runtime, callback: Callable[[], object]) -> None:
    """Call back when the runtime begins to end, for whatever reason."""
    runtime._shutdown.begun.add(callback)


def when_failed(runtime: Runtime, callback: Callable[[], object]) -> None:
    """Call back when an error begins to end the runtime. See `failure_of`."""
    runtime._shutdown.failed.add(callback)


def when_closed(runtime: Runtime, callback: Callable[[], object]) -> None:
    """Call back when every actor has ended and every worker has finished."""
    runtime._shutdown.closed.add(callback)


def failure_of(runtime: Runtime) -> BaseException | None:
    """The escalated failure or `BaseException` that ended the runtime, for its host to raise."""
    return runtime._shutdown.error


def abort(runtime: Runtime, error: BaseException | None = None) -> None:
    """Kill every actor and close the runtime, with `error` as its failure if it has none."""
    runtime._shutdown.abort(error)


def when_ending(
    ctx: Ctx[Any], moment: Ending, then: Callable[[Ctx[Any], Ending], object]
) -> Handle:
    """Run `then` once, on this actor's turn, when or if its graceful end has reached `moment`."""
    return watches.when_ending(local(ctx.self_addr), moment, then)


def after_mail(ctx: Ctx[Any], then: Callable[[Ctx[Any], None], object]) -> Handle:
    """Run `then` on this actor's turn, behind the messages now queued, even if they are held."""
    return watches.after_mail(local(ctx.self_addr), then)


def when_room_for(task: Handle, callback: Callable[[], object]) -> Cancel:
    """For a task that feeds its own actor: call back when that has room.

    Meanwhile the task counts as an ask and not as work, since only its actor can let it go on.
    """
    assert isinstance(task, tasks.Task)
    return task.when_room(callback)


def forward(ctx: Ctx[Any], to: Address[Any], msg: object) -> None:
    """Send on the message being handled. If it is an ask's, the ask now rests on `to` alone."""
    asks.forward(local(ctx.self_addr), to, msg)


def refuse(ctx: Ctx[Any], msg: object, error: Exception) -> None:
    """Log `error`, and make a dead letter of a message that this actor has taken."""
    local(ctx.self_addr).system.reports.refusal(ctx.self_addr, msg, error)


def suspend(child: Address[Any]) -> None:
    """End the running incarnation of a child under `Delegate`, as a failure would."""
    cell = _delegated(child)
    cell.worker.call(end.suspend, cell)


def revive(child: Address[Any]) -> None:
    """Start the next incarnation of a child under `Delegate`, if it is down."""
    cell = _delegated(child)
    cell.worker.call(cell.signal, UrgentStep(end.revive))


def _delegated(child: Address[Any]) -> Cell:
    cell = local(child)
    # In this order, since its worker may be burying it, which clears the address first.
    if not isinstance(cell.life and cell.life.policy, Delegate) and cell.addr is not None:
        raise ValueError(f"{child!r} was not spawned with supervise=Delegate(...)")
    return cell


def expose_user_code(runtime: Runtime, expose: Callable[[Callable[..., Any]], object]) -> None:
    """Call `expose` on each function through which the core enters user code, now and later.

    A host that shields `SHIELDED` from Ctrl-C lifts the shield on these.
    """

    def on_new_class(cls: type) -> None:
        for method in _methods(*cls.__mro__):  # Any of them may become its `handle`.
            expose(method)

    for function in (invoke, Owned.run, Job.run_async):
        expose(function)
    runtime._system.on_new_class = on_new_class


def _methods(*classes: type) -> list[Callable[..., Any]]:
    members = (member for cls in classes for member in vars(cls).values())
    functions = (member.fget if type(member) is property else member for member in members)
    return [fn for fn in functions if isinstance(fn, FunctionType)]


SHIELDED: tuple[Callable[..., Any], ...] = (
    *_methods(Runtime, Ctx, Reply, Intake, CoreWorker, asks.Ask),
    *(Owned.cancel, Owned.release, WiredCell.fail),
    *(Cell.deliver, Cell.when_room, Cell.when_stopped, Cell.when_caught_up, tasks.deliver),
    *(ask, ask_all, dead_letter, when_idle, abort, when_ending, when_room_for),
    *(Ask.__init__, when_shutdown, when_failed, when_closed, drain_again, Shutdown._retry),
    *(after_mail, forward, refuse, suspend, revive),
)
"""The ways into the core's bookkeeping. Ctrl-C must not land in these, or in what they call."""
