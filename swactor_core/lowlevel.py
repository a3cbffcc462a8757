"""For those who write engines, transports and patterns.

The callback forms here never wait. Callbacks run on any thread, and must neither block nor raise.
"""

from collections.abc import Callable, Iterable
from contextvars import Context, ContextVar
from dataclasses import dataclass
from types import FunctionType
from typing import Any, Literal, TypeVar

from . import _policies
from ._address import Address, Cancel, Reply, ReplyRoute, Route, route_of
from ._capability import Capability
from ._checks import check_count, check_finished, check_plain, check_seconds
from ._context import Ctx, Handle
from ._engine import Clock, Deposit, Done, Engine, Job, Worker
from ._envelope import Envelope
from ._events import DeadLetterReason
from ._fields import replies_in
from ._lifecycle import drain, failure, restart, start
from ._lifecycle.shutdown import Gate, Shutdown
from ._lifecycle.start import check_factory
from ._lifecycle.supervision import RestartBudget
from ._observe.recorder import Recorder
from ._runtime import Runtime
from ._services import asks, deliver, hooks, tasks, work
from ._services.cell import Cell, local
from ._services.flows import FlowRun
from ._services.gather import Gather, Outcomes
from ._services.hooks import Ending
from ._services.work import Work
from ._system import Instrument, closed_error
from ._timer_heap import TimerHeap
from ._worker.inbox import Inbox
from ._worker.mailbox import Signal
from ._worker.worker import CALL_USER_CODE, Runnable
from ._wrapper import TurnWrapper

__all__ = [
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
    "Instrument",
    "Job",
    "ReplyRoute",
    "RestartBudget",
    "Route",
    "TimerHeap",
    "TurnWrapper",
    "Worker",
    "abort",
    "after_mail",
    "ask_all",
    "cancel_work",
    "check_count",
    "check_factory",
    "check_finished",
    "check_open",
    "check_plain",
    "check_seconds",
    "dead_letter",
    "drain_again",
    "failure_of",
    "forward",
    "gate_shutdown",
    "give_turn",
    "outside_work",
    "own_variable",
    "refuse",
    "replies_in",
    "route_of",
    "send_copy",
    "set_instrument",
    "shield",
    "when_ending",
    "when_idle",
    "when_instrumented",
    "when_room_for",
    "when_runtime",
    "when_work_ends",
    "wrap_turns",
]

T = TypeVar("T")


class Ask(asks.Ask):
    """A pending ask that no actor owns. It counts against idleness until it has ended.

    Make its one `Reply` with `prepare`, or as `Reply(ask)`. `done(value, error)` runs once, unless
    `abandon()` returns `True` first. With no `done`, that pair becomes its `outcome`.
    """

    def __init__(self, runtime: Runtime, done: asks.Answered | None = None) -> None:
        asks.Ask.__init__(self, runtime._system, None, done)

    def run_now(self, to: Address[Any], msg: object, context: Context) -> None:
        """Like `send`, but give an idle target its turn here, in `context`, if its worker is idle.

        Only for the thread that drives all of the runtime's workers, between their ticks.
        """
        if type(to) is Address and type(cell := to._route) is Cell and cell.system is self.system:
            self.message, self.target = msg, cell
            if context.run(cell.worker.run_now, cell, self):
                return
        self.send(to, msg)

    def notify(self, done: asks.Answered) -> bool:
        """Give it a `done` after all. Return `False` if it has ended already.

        Then `outcome` is set, or about to be, unless it was abandoned.
        """
        try:
            self.waiting[0] = done
        except IndexError:
            return False
        return True


@dataclass(frozen=True, slots=True)
class Delegate(_policies.Delegate):
    """A policy that leaves restarts to the parent, which is told on its own turn.

    `up(ctx, child)` runs when an incarnation's `on_start` has returned. `down(ctx, child, error)`
    runs when one has ended, by a failure or by `suspend`. The child then keeps its mail until
    the parent calls `revive` or stops it.
    """

    @staticmethod
    def suspend(child: Address[Any]) -> None:
        """End the running incarnation of a child under this policy, as a failure would."""
        cell = _delegated(child)
        cell.worker.call(restart.suspend, cell)

    @staticmethod
    def revive(child: Address[Any]) -> None:
        """Start the next incarnation of a child under this policy, if it is down."""
        restart.revive_soon(_delegated(child))


def _delegated(child: Address[Any]) -> Cell:
    cell = local(child)
    if not (cell.recipe and isinstance(cell.recipe.policy, Delegate)):
        raise ValueError(f"{child!r} was not spawned with supervise=Delegate(...)")
    return cell


def ask_all(
    runtime: Runtime,
    targets: Iterable[Address[Any]],
    make: Callable[..., object],
    args: tuple[object, ...],
    timeout: float | None,
    done: Callable[[Outcomes], object],
) -> Cancel:
    """Ask each target, and call `done` with all the outcomes."""
    check_open(runtime)
    gather = Gather(targets, done)
    gather.prepare(runtime._system, None, make, args, timeout)()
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


def when_runtime(
    runtime: Runtime, state: Literal["ending", "failed", "closed"], callback: Callable[[], object]
) -> None:
    """Call back once, when or if the runtime has reached a state.

    It is `"ending"` once it has begun to end for whatever reason, `"failed"` once an error is
    ending it (see `failure_of`), and `"closed"` once every actor and worker has finished.
    """
    runtime._shutdown.milestones[state].add(callback)


def gate_shutdown(runtime: Runtime, gate: Gate) -> None:
    """Call `gate(retry)` before each step of a graceful shutdown, when idle despite asks.

    A step stops an actor, fails asks that nothing can answer, or closes the runtime. It is taken
    if every gate returns `True`. A gate that returns `False` calls `retry()` later, from any
    thread, and is consulted again at the next idle instant. `abort` passes every gate.
    """
    runtime._shutdown.add_gate(gate)


def drain_again(actor: Address[Any]) -> bool:
    """During shutdown, queue one more `on_drain` for an actor. Return `False` if it has none."""
    if has_hook := (cell := local(actor)).has_drain_hook():
        cell.worker.call(drain.drain_again, cell)
    return has_hook


def outside_work(runtime: Runtime) -> Cancel:
    """Count work outside the runtime against idleness and shutdown, as an actor's task counts.

    It counts until the returned function is called, or the runtime is aborted.
    """
    return runtime._idleness.add_work()


def set_instrument(runtime: Runtime, watcher: Instrument) -> None:
    """Have `watcher` see each message that is sent from now on, and each flow that starts."""
    runtime._set_instrument(watcher)


def when_instrumented(runtime: Runtime, callback: Callable[[Instrument], object]) -> None:
    """For a transport: call back once with the runtime's instrument, when or if it has one."""
    runtime._when_instrumented(callback)


def own_variable(runtime: Runtime, variable: ContextVar[T], value: T) -> None:
    """For a host: have handlers see this value, whatever context their messages carry."""
    runtime._system.own_variables[variable] = value


def wrap_turns(ctx: Ctx[Any], wrapper: TurnWrapper) -> None:
    """Put `wrapper` around this incarnation's continuations and flows, and what they start."""
    work.wrap_turns(local(ctx.self_addr), wrapper)


def cancel_work(ctx: Ctx[Any]) -> None:
    """Cancel all of this actor's flows, asks, watches, tasks and blocking calls."""
    for each in work.work_of(local(ctx.self_addr)):
        each.withdraw()


def when_work_ends(ctx: Ctx[Any], callback: Callable[[], object]) -> None:
    """Call back once, between turns, when this actor has no flow, ask, watch or job left.

    It takes the place of any earlier callback.
    """
    work.when_work_ends(local(ctx.self_addr), callback)


def give_turn(actor: Address[Any], fn: Callable[[Ctx[Any]], object]) -> None:
    """From any thread: run `fn(ctx)` on an actor's turn, even while its messages are held.

    An error fails the actor as a continuation's would. If it is ending, nothing runs.
    """
    start.give_turn(local(actor), fn)


def send_copy(actor: Address[T], msg: T) -> None:
    """Send a local actor a message that the caller keeps, and so is never a dead letter."""
    deliver.send_copy(local(actor), msg)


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
    return hooks.when_ending(local(ctx.self_addr), moment, then)


def after_mail(ctx: Ctx[Any], then: Callable[[Ctx[Any], None], object]) -> Handle:
    """Run `then` on this actor's turn, behind the messages now queued, even if they are held."""
    return hooks.after_mail(local(ctx.self_addr), then)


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


def shield(
    protect: Callable[[Callable[..., Any]], object], expose: Callable[[Callable[..., Any]], object]
) -> None:
    """For a host that can put Ctrl-C off, function by function.

    It calls `protect` on each way into the core's bookkeeping, and `expose` on each function from
    which the core calls user code. A function inherits its caller's protection, so the user's own
    functions stay as the user has marked them.
    """
    classes: list[type] = [Runtime, Ctx, Reply, Cell, *Cell.__bases__, Shutdown, Recorder, Delegate]
    families: list[type] = [Inbox, Signal, Runnable]
    for family in families:
        families += type.__subclasses__(family)
    members = [member for cls in (*classes, *families) for member in vars(cls).values()]
    members += [globals()[name] for name in __all__]
    members += [member for module in (deliver, drain, failure) for member in vars(module).values()]
    for member in members:
        fn = member.fget if type(member) is property else getattr(member, "__func__", member)
        if type(fn) is FunctionType:
            protect(fn)
    for fn in (*CALL_USER_CODE, asks.Ask.run, Work.resume, FlowRun.wake, Job.run_async):
        expose(fn)
