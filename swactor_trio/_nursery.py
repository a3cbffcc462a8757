"""A nursery for tasks that must outlast the code that they serve."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio
from trio.lowlevel import enable_ki_protection


@asynccontextmanager
@enable_ki_protection
async def open_lasting_nursery(name: str) -> AsyncIterator[trio.Nursery]:
    """Open a nursery whose tasks are cancelled when the block has ended, and not along with it.

    The block's exception comes out as itself, not in a group.
    """
    if not trio.lowlevel.in_trio_task():
        raise RuntimeError(
            "this needs Trio, and the caller is not a Trio task. Start the program with "
            "trio.run(...). From asyncio, run Trio on a thread of its own, and ask with "
            "`await asyncio.wrap_future(runtime.ask_future(...))`"
        )
    await trio.lowlevel.checkpoint_if_cancelled()
    error: BaseException | None = None
    async with trio.open_nursery() as outer:
        with trio.CancelScope(shield=True):
            nursery = await outer.start(_hold, name=name)
        try:
            yield nursery
        except BaseException as raised:
            error = raised
        outer.cancel_scope.shield = True
        nursery.cancel_scope.cancel()
    if error is not None:
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context
            del error


@enable_ki_protection
async def _hold(task_status: trio.TaskStatus[trio.Nursery]) -> None:
    async with trio.open_nursery() as nursery:
        nursery.cancel_scope.shield = True
        task_status.started(nursery)
        await trio.sleep_forever()
