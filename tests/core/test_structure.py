"""Which way imports point, what the core may touch, and what the packages export."""

import ast
import importlib
import importlib.util
import itertools
import subprocess
import sys
from collections import Counter, deque
from graphlib import TopologicalSorter
from pathlib import Path
from random import Random

import pytest

ROOT = Path(__file__).parents[2]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("swactor_core", "swactor_trio")
    for path in sorted((ROOT / package).rglob("*.py"))
}


def within(module, *packages):
    return any(module == each or module.startswith(each + ".") for each in packages)


def imports(module, source=None):
    """Each imported module, and the name taken from it, if any."""
    path = FILES[module]
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(source or path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                whole = f"{base}.{alias.name}"
                yield (whole, None) if whole in FILES else (base, alias.name)


IMPORTS = {module: list(imports(module)) for module in FILES}
# The engine checks are a test suite, and need threads to test with.
CORE = [m for m in FILES if within(m, "swactor_core") and "._conformance" not in m]


def edges(*packages):
    return [(m, to) for m in FILES if within(m, *packages) for to, _ in IMPORTS[m]]


def test_imports_are_read_wherever_they_stand():
    source = "if TYPE_CHECKING:\n import a\ndef f():\n from .. import _actor, Actor\n import b"
    found = list(imports("swactor_core._worker.worker", source))
    assert found == [
        ("a", None),
        ("swactor_core._actor", None),
        ("swactor_core", "Actor"),
        ("b", None),
    ]


def test_no_import_cycle():
    graph = {module: {to for to, _ in found if to in FILES} for module, found in IMPORTS.items()}
    assert set(TopologicalSorter(graph).static_order()) == set(FILES)


def layer(module):
    """Values and contracts are the core's other top-level modules."""
    layers = [
        ["_context", "_actor"],
        ["_fields"],
        ["_worker"],
        ["_system"],
        ["_services"],
        ["_lifecycle"],
        ["_observe"],
        ["_futures", "_wiring", "_runtime"],
        ["lowlevel", ""],
        ["patterns", "testing"],
    ]
    part = [*module.split("."), ""][1]
    return next((n for n, parts in enumerate(layers, 1) if part in parts), 0)


def test_a_core_module_imports_from_no_layer_above_its_own():
    inner = [(m, to) for m, to in edges("swactor_core") if within(to, "swactor_core")]
    assert [(m, to) for m, to in inner if layer(to) > layer(m)] == []


@pytest.mark.parametrize("package", ["swactor_trio", "swactor_core.patterns"])
def test_upper_layers_use_only_the_cores_public_names(package):
    used = [
        (module, to, name)
        for module, found in IMPORTS.items()
        for to, name in found
        if within(module, package) and within(to, "swactor_core") and not within(to, package)
    ]
    assert used
    for module, to, name in used:
        assert to in ("swactor_core", "swactor_core.lowlevel", "swactor_core.testing"), module
        assert name is None or name in importlib.import_module(to).__all__, module


def test_each_package_needs_only_its_own_libraries():
    for module, to in edges("swactor_core", "swactor_trio"):
        allowed = {"swactor_core", "outcome", "typing_extensions", *sys.stdlib_module_names}
        if within(module, "swactor_trio"):
            allowed |= {"swactor_trio", "trio", "trio_util"}
        if within(module, "swactor_trio.net", "swactor_trio.cluster", "swactor_trio.testing"):
            allowed |= {"msgspec", "attrs"}  # Trio brings attrs.
        if within(module, "swactor_trio.otel"):
            allowed |= {"opentelemetry"}
        if module == "swactor_trio.net._codec.arrays":
            allowed |= {"numpy"}  # Only once an array is at hand.
        if module.removeprefix("swactor_trio.cluster._store.") in ("connection", "visiting"):
            allowed |= {"psycopg"}  # Only once a URL is at hand.
        assert to.partition(".")[0] in allowed, module


def test_importing_the_core_loads_no_event_loop_and_the_engine_no_network():
    program = (
        "import sys, swactor_core, swactor_core.lowlevel, swactor_core.patterns\n"
        "assert not {'trio', 'socket', 'swactor_trio'} & set(sys.modules)\n"
        "import swactor_trio\n"
        "assert not {'msgspec', 'swactor_trio.net'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0


PURE = {
    *(
        "__future__",
        "abc",
        "bdb",
        "bisect",
        "collections",
        "contextlib",
        "contextvars",
        "concurrent",
        "typing_extensions",
        "dataclasses",
    ),
    *("enum", "functools", "gc", "heapq", "inspect", "itertools", "json", "logging", "math"),
    *("operator", "outcome", "random", "reprlib", "swactor_core", "threading", "traceback"),
    *("types", "typing", "weakref", "hashlib", "uuid"),
}
ONLY = {
    "bdb": {"BdbQuit"},
    "threading": {"Lock", "RLock", "local", "get_ident"},
    "random": {"Random"},
    "uuid": {"UUID"},
}


@pytest.mark.parametrize("module", CORE)
def test_the_core_does_no_io_reads_no_clock_starts_no_thread_and_keeps_no_global_state(module):
    tree = ast.parse(FILES[module].read_text("utf-8"))
    used = list(IMPORTS[module])
    assert {to.partition(".")[0] for to, _ in used} <= PURE
    for node in ast.walk(tree):
        assert not isinstance(node, ast.Global)
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            used.append((node.value.id, node.attr))
        elif isinstance(node, ast.Name):
            assert node.id not in ("open", "print", "input", "exec", "eval", "__import__")
    assert [(to, name) for to, name in used if name and name not in ONLY.get(to, [name])] == []
    mutable = (list, dict, set, deque, bytearray, itertools.count, Random)
    names = vars(importlib.import_module(module))
    assert [n for n, v in names.items() if isinstance(v, mutable) and n[:2] != "__"] == []


EXPORTS = {
    "swactor_core": """
        Actor Address Reply Ctx Flow Handle Runtime RuntimeConfig BackoffPolicy Placement RoundRobin
        Policy Stop Resume Restart Escalate Supervision
        Event ActorStarted ActorFailed ActorRestarted ActorStopped DeadLetter DeadLetterReason
        Stopped Statistics WorkerStatistics ActorInfo Trace TraceEntry
        ActorFailedError ActorLimitError AskFailedError CapabilityError NameTakenError
        RuntimeClosedError HandleCancelledError""",
    "swactor_trio": """
        open_runtime host_runtime current_runtime TrioRuntime TrioEngine TrioClock Receiver pump
        Outbox""",
}
AT_LEAST = {
    "swactor_core.lowlevel": "Engine Clock Capability Worker Route Ask shield when_idle",
    "swactor_core.patterns": "Supervisor Pool",
    "swactor_core.testing": "StepEngine VirtualClock Probe",
    "swactor_trio.net": "open_node Node Peer",
    "swactor_trio.otel": "instrument",
    "swactor_trio.cluster": "join_cluster Cluster Durable DurableCtx TRANSIENT",
    "swactor_trio.testing": "simulate",
}


@pytest.mark.parametrize("module", [*EXPORTS, *AT_LEAST])
def test_a_public_module_exports_its_names(module):
    loaded = importlib.import_module(module)
    expected = set((EXPORTS | AT_LEAST)[module].split())
    assert expected == (set(loaded.__all__) if module in EXPORTS else expected & {*loaded.__all__})
    assert all(hasattr(loaded, name) for name in loaded.__all__)


def test_each_public_name_is_exported_from_one_place_and_all_other_modules_are_private():
    public = [m for m in FILES if "._" not in m]
    assert sorted(public) == sorted(EXPORTS | AT_LEAST)
    names = Counter(name for m in public for name in importlib.import_module(m).__all__)
    assert {name: count for name, count in names.items() if count > 1} == {}
    assert all((ROOT / package / "py.typed").exists() for package in EXPORTS)


def locking_functions(module):
    """The methods of a module's classes that have a `with` on a lock."""
    for cls in ast.parse(FILES[module].read_text("utf-8")).body:
        for method in cls.body if isinstance(cls, ast.ClassDef) else ():
            items = [node for node in ast.walk(method) if isinstance(node, ast.withitem)]
            if any(ast.unparse(item.context_expr).endswith("lock") for item in items):
                member = vars(getattr(importlib.import_module(module), cls.name))[method.name]
                yield getattr(member, "fget", member)


def test_what_takes_a_lock_is_shielded_from_ctrl_c():
    """On 3.14, an interrupt in a `with` can leave the lock held."""
    # The core's other modules are reached only through these, and so inherit the shield.
    ways_in = ["swactor_core._runtime", "swactor_core._services.asks"]
    modules = [*ways_in, *(m for m in FILES if within(m, "swactor_trio") and ".child" not in m)]
    functions = [function for module in modules for function in locking_functions(module)]
    assert len(functions) > 20
    shields = importlib.import_module("trio._core._ki")._CODE_KI_PROTECTION_STATUS_WMAP
    for function in functions:
        assert shields[function.__code__]
