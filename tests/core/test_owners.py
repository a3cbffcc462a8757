"""Each piece of the core's state has one owner, and the manual's picture of it is true."""

import ast
import re
from pathlib import Path

import pytest

from swactor_core import lowlevel
from swactor_core._lifecycle.state import TRANSITIONS
from swactor_core._stages import Stage

ROOT = Path(__file__).parents[2]
CORE = ROOT / "swactor_core"
SOURCES = {
    path.relative_to(CORE).as_posix(): path.read_text("utf-8")
    for path in CORE.rglob("*.py")
    if not {"testing", "patterns"} & set(path.relative_to(CORE).parts)
}
TREES = {name: ast.parse(source) for name, source in SOURCES.items()}


def users(attribute, *contexts):
    """The files that use an attribute in one of these ways, but for giving it its first value."""

    def uses(node):
        if isinstance(node, ast.FunctionDef) and node.name == "__init__":
            return False
        if (
            isinstance(node, ast.Attribute)
            and node.attr == attribute
            and type(node.ctx) in contexts
        ):
            return True
        return any(map(uses, ast.iter_child_nodes(node)))

    return {name for name, tree in TREES.items() if uses(tree)}


@pytest.mark.parametrize("field", ["_idle", "_open", "_slot", "_next", "_queue", "_marks"])
def test_only_the_mailbox_the_loop_and_send_touch_a_mailboxs_insides(field):
    found = users(field, ast.Load, ast.Store)
    assert "_worker/mailbox.py" in found
    assert found <= {"_worker/mailbox.py", "_worker/worker.py", "_context.py"}


@pytest.mark.parametrize(
    ("field", "owner"),
    [
        ("stage", "_lifecycle/state.py"),
        ("held", "_worker/mailbox.py"),
        ("fate", "_lifecycle/supervision.py"),
        ("restarts", "_lifecycle/supervision.py"),
        ("draining", "_lifecycle/shutdown.py"),
        ("records", "_services/cell.py"),
        ("pending", "_services/work.py"),
        ("weight", "_services/work.py"),
        ("entries", "_services/stash.py"),
    ],
)
def test_one_module_changes_a_field(field, owner):
    assert users(field, ast.Store, ast.Del) == {owner}


def test_the_lifecycle_names_no_services_record():
    records = {
        node.name
        for name, tree in TREES.items()
        for node in ast.walk(tree)
        if name.startswith("_services/") and isinstance(node, ast.ClassDef)
        if "Record" in map(ast.unparse, node.bases)
    }
    assert {"Pending", "Timers", "Stash", "Taken"} <= records
    for name, tree in TREES.items():
        if name.startswith("_lifecycle/"):
            assert not records & {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def test_an_ask_ends_in_one_place():
    assert [
        name for name, source in SOURCES.items() for _ in re.findall(r"waiting\.pop", source)
    ] == ["_services/asks.py"]


def test_objects_are_built_whole_and_names_are_plain():
    gone = r"__new__|\b(enliven|bury|urge|detour|lane|lone|widen|_NoWorker|_mailbox_worker)\b"
    assert {name for name, source in SOURCES.items() if re.search(gone, source, re.I)} == set()


def test_each_lowlevel_name_has_a_user_outside_the_core():
    folders = ("swactor_trio", "examples", "swactor_core/patterns", "swactor_core/testing")
    texts = [path.read_text("utf-8") for each in folders for path in (ROOT / each).rglob("*.py")]
    words = {word for text in texts if "lowlevel" in text for word in re.findall(r"\w+", text)}
    assert set(lowlevel.__all__) - words == {"TurnWrapper"}  # A protocol is met by its shape.


def test_the_diagram_of_the_lifecycle_is_the_transition_table():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    drawn = set(re.findall(r"^ +(\w+) --> (\w+): (.+)$", page, re.M))
    assert drawn == {
        (stage.name, following.name, cause.name.lower().replace("_", " "))
        for stage, row in TRANSITIONS.items()
        for cause, following in row.items()
    }
    assert set(TRANSITIONS) == set(Stage)
