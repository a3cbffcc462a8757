"""A program for `test_ctrl_c.py`, which waits for threads in a storm of signals and collections."""

import gc
import os
import signal
import sys
import threading
import time

import trio

from swactor_core import Actor
from swactor_trio import open_runtime


class Echo(Actor):
    def handle(self, ctx, reply):
        ctx.spawn_blocking(gc.collect, 0, then=lambda ctx, _: ctx.send(reply, None))


def collect():
    while True:
        gc.collect()
        time.sleep(0.0001)


async def main():
    handled = []
    async with open_runtime(threaded=sys.argv[1] == "threaded") as runtime:
        echo = runtime.spawn(Echo)
        await runtime.wait_idle()
        signal.signal(signal.SIGALRM, lambda *_: handled.append(None))  # Only now, as programs do.
        signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
        threading.Thread(target=collect, daemon=True).start()
        end = time.monotonic() + 0.5
        while time.monotonic() < end or not handled:
            await runtime.ask(echo, lambda reply: reply)
        assert not signal.pthread_sigmask(signal.SIG_BLOCK, ())  # Child processes would inherit it.
        print("done", flush=True)
        os._exit(0)  # The storm would hit the interpreter's end.


gc.collect()
gc.freeze()  # So that collections are short, and many.
trio.run(main)
