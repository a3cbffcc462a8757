"""The class that users subclass."""

from typing import TypeVar

from ._context import Ctx, Handler

M = TypeVar("M")


class Actor(Handler[M]):
    """State, and plain methods that handle messages of type `M` one at a time.

    All of them run on the actor's worker and must not wait. An `Exception` from any but
    `on_stop` meets the actor's policy, and the message that caused it is not tried again.
    """

    __slots__ = ()

    def handle(self, ctx: Ctx[M], msg: M) -> None:
        """Handle one message."""
        raise NotImplementedError(f"{type(self).__name__} needs `def handle(self, ctx, msg)`")

    def on_start(self, ctx: Ctx[M]) -> None:
        """Runs before each incarnation's first message."""

    def on_drain(self, ctx: Ctx[M]) -> None:
        """A graceful end has begun, and no timer will fire: flush. It may run more than once."""

    def on_stop(self, ctx: Ctx[M], error: Exception | None) -> None:
        """Runs last, after children, tasks and threads have ended.

        It may send, and close what it had pinned with `spawn_blocking(..., pinned=True)`, but start
        nothing else. An error from here or from such a call is only logged.
        """
