"""What a parent tells a new worker, and how the worker finds what is named in that."""

import contextlib
import importlib.machinery
import importlib.util
import inspect
import os
import pathlib
import pkgutil
import sys
import threading
import traceback
import types
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import msgspec

from .._codec import Catalog, Codec, Entry
from .._transport import TRANSPORT
from .reports import handled_loggers, logger_levels

IMPORTING = "SWACTOR_IMPORTING_MAIN"
"""Set in a worker's environment while it imports its parent's script."""

_AS_IMPORTED = "__mp_main__"  # As multiprocessing calls it, which scripts and tools already expect.
_BOOT = (
    "import sys; sys.path[:] = sys.argv[4:]; "
    "from swactor_trio.net._process.child import main; main()"
)
_OPTIONS = {
    "optimize": "O",
    "bytes_warning": "b",
    "dont_write_bytecode": "B",
    "no_user_site": "s",
    "no_site": "S",
    "ignore_environment": "E",
    "isolated": "I",
    "safe_path": "P",
}

Reference = tuple[str, str]
"""A module, and a qualified name in it."""


class Script(msgspec.Struct):
    """The parent's main program: a module run with `-m`, or else a path."""

    module: str | None
    path: bytes


class Launch(msgspec.Struct):
    """What a worker is told. An entry of `messages` is a class, or a `Codec`'s three parts."""

    argv: list[bytes]
    script: Script | None
    setup: Reference
    arguments: bytes
    messages: list[list[Reference]]
    secret: bytes
    max_buffered: int | None
    levels: dict[str, int]
    handled: list[str]


def plan_launch(
    setup: Callable[..., object], args: tuple[Any, ...], catalog: Catalog, max_buffered: int | None
) -> Launch:
    """Describe a worker, or raise if it could not start."""
    if not inspect.iscoroutinefunction(setup):
        raise TypeError(f"start_process takes an `async def setup(node)`, not {setup!r}")
    arguments, addresses = catalog.own.encode(args)
    if addresses:
        raise TypeError("setup cannot take an address: send it in a message afterwards")
    main = _main_namespace()
    script = _script_of(main)
    start, *messages = references = [
        [_reference_to(named, main if script else {}) for named in _parts(entry)]
        for entry in (setup, *catalog.entries)
    ]
    in_script = any(module == "__main__" for parts in references for module, _ in parts)
    return Launch(
        argv=[os.fsencode(argument) for argument in sys.argv],
        script=script if in_script else None,
        setup=start[0],
        arguments=bytes(arguments),
        messages=messages,
        secret=TRANSPORT.get().nonce(32),
        max_buffered=max_buffered,
        levels=logger_levels(),
        handled=handled_loggers(),
    )


def environment(extra: Mapping[str, str] | None) -> dict[str, str]:
    """Return this process's variables, and these on top."""
    extra = {} if extra is None else extra
    if not isinstance(extra, Mapping) or not all(
        isinstance(text, str) for pair in extra.items() for text in pair
    ):
        raise TypeError("env maps the names of variables to their values, and both are str")
    return {**os.environ, **extra}


def command(fds: tuple[int, int, int], env: Mapping[str, str]) -> list[str]:
    """Run a worker with this interpreter's options. Unbuffered, so a kill loses no output."""
    options = [
        *(f"-{letter * n}" for flag, letter in _OPTIONS.items() if (n := getattr(sys.flags, flag))),
        *(f"-W{option}" for option in sys.warnoptions),
        *(f"-X{key}" if to is True else f"-X{key}={to}" for key, to in sys._xoptions.items()),
    ]
    path = list(map(str, sys.path))
    if (added := env.get("PYTHONPATH", "")) != os.environ.get("PYTHONPATH", ""):
        path[:0] = filter(None, added.split(os.pathsep))
    return [sys.executable, *options, "-u", "-c", _BOOT, *map(str, fds), *path]


def _parts(entry: object) -> tuple[object, ...]:
    return (entry.cls, entry.encode, entry.decode) if isinstance(entry, Codec) else (entry,)


def _main_namespace() -> dict[str, Any]:
    """A profiler keeps the module `__main__` for itself, so look for the script on the stack."""
    if (main := sys.modules["__main__"]).__name__ == _AS_IMPORTED:  # This is a worker itself.
        return vars(main)
    innermost = sys._current_frames().get(threading.main_thread().ident or 0)
    for frame, _ in traceback.walk_stack(innermost):
        if frame.f_globals.get("__name__") == "__main__":
            return frame.f_globals
    return vars(main)


def _script_of(main: dict[str, Any]) -> Script | None:
    spec, path = main.get("__spec__"), main.get("__file__") or ""
    if spec is None and not os.path.isfile(path):
        return None
    module = spec.name if spec is not None and spec.name != "__main__" else None
    return Script(module, os.fsencode(os.path.abspath(path)))


def _reference_to(named: Any, main: dict[str, Any]) -> Reference:
    """Say where a worker finds a function or class, or raise `TypeError` if it could not."""
    name = getattr(named, "__qualname__", "")
    # A method that is written in C, or inherited, is found through its class.
    owner = getattr(named, "__objclass__", None) or getattr(named, "__self__", None)
    if isinstance(owner, type):
        module, name = owner.__module__, f"{owner.__qualname__}.{named.__name__}"
    else:
        module = getattr(named, "__module__", "")
    module = "__main__" if module == _AS_IMPORTED else module
    with contextlib.suppress(KeyError, AttributeError):
        first, *rest = name.split(".")
        namespace = main if module == "__main__" else vars(sys.modules[module])
        if reduce(getattr, rest, namespace[first]) == named:
            return module, name
    raise TypeError(
        f"a worker process cannot import {name or named!r}: "
        "define it at the top level of a module or a script file"
    )


# The rest runs in the worker.


def import_script(script: Script) -> None:
    """Run the parent's main program under another name, so that its guard holds."""
    path = os.fsdecode(script.path)
    module = types.ModuleType(_AS_IMPORTED)
    module.__file__ = path
    if script.module is not None:
        spec = importlib.util.find_spec(script.module)
        module.__package__ = script.module.rpartition(".")[0]
    elif os.path.isfile(path):
        spec = None
    else:  # It is in a zip file.
        spec = importlib.machinery.PathFinder.find_spec("__main__", [os.path.dirname(path)])
    module.__spec__ = spec
    sys.modules["__main__"] = sys.modules[_AS_IMPORTED] = module
    os.environ[IMPORTING] = "1"
    exec(_code_of(path, spec), vars(module))
    del os.environ[IMPORTING]


def _code_of(path: str, spec: Any) -> Any:
    if spec is not None:
        return spec.loader.get_code(spec.name)
    with open(path, "rb") as file:
        return pkgutil.read_code(file) or compile(pathlib.Path(path).read_bytes(), path, "exec")


def find(reference: Reference) -> Any:
    module, name = reference
    return reduce(getattr, name.split("."), importlib.import_module(module))


def find_entry(parts: list[Reference]) -> Entry:
    cls, *functions = map(find, parts)
    entry: Entry = Codec(cls, *functions) if functions else cls
    return entry
