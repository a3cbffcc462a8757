"""Running the examples as programs, and importing them as modules."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"

either_signal = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=repr)


class Program(subprocess.Popen):
    def expect(self, pattern):
        """Read standard output up to a line that matches, and return the match."""
        for line in self.stdout:
            if match := re.search(pattern, line):
                return match
        pytest.fail(f"it ended before printing {pattern!r}:\n{self.stderr.read()}")

    def finish(self, number=None):
        """Signal its group as a terminal would. Return its status, and what it had yet to say."""
        if number is not None:
            os.killpg(self.pid, number)
        self.wait(timeout=60)
        return self.returncode, self.stdout.read(), self.stderr.read()


def command(script, *arguments):
    return [sys.executable, "-W", "error", EXAMPLES / script, *map(str, arguments)]


@contextmanager
def start(script, *arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with Program(
        command(script, *arguments), start_new_session=True, **pipes, **options
    ) as program:
        try:
            yield program
        finally:
            program.kill()


def run(script, *arguments, **options):
    done = subprocess.run(command(script, *arguments), capture_output=True, text=True, **options)
    return done.returncode, done.stdout, done.stderr


def need(found, what):
    """Return `found`, or skip; where skipping is forbidden, fail."""
    if not found:
        (pytest.fail if os.environ.get("SWACTOR_NO_SKIPS") == "1" else pytest.skip)(what)
    return found


def load(script):
    """Import an example. Its folder stays on the path, for the worker processes that it starts."""
    path = EXAMPLES / script
    sys.path.append(str(path.parent))
    return __import__(path.stem)
