"""Write api.md from the public modules' docstrings: `python docs/make_api.py`."""

import ast
import importlib
import inspect
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
MODULES = (
    "swactor_core",
    "swactor_core.patterns",
    "swactor_core.testing",
    "swactor_trio",
    "swactor_trio.net",
    "swactor_trio.otel",
    "swactor_trio.testing",
    "swactor_core.lowlevel",
)
Function = ast.FunctionDef | ast.AsyncFunctionDef


def members(body: list[ast.stmt]) -> Iterator[tuple[str, ast.stmt, str]]:
    """Each definition in a body, with its name and its docstring."""
    for node, after in pairwise([*body, ast.Pass()]):
        match node, after:
            case ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef(), _:
                yield node.name, node, ast.get_docstring(node) or ""
                if node.name == "__init__":  # With the attributes that it documents.
                    yield from (member for member in members(node.body) if member[2])
            case ast.AnnAssign(ast.Attribute(attr=name)), _:
                yield name, ast.AnnAssign(node.target, node.annotation, None, 0), _text(after)
            case ast.Assign([ast.Name(name) | ast.Attribute(attr=name)]), _:
                yield name, node, _text(after)
            case ast.AnnAssign(ast.Name(name)), _:
                yield name, node, _text(after)


def _text(node: ast.stmt) -> str:
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return inspect.cleandoc(str(node.value.value)) if is_text else ""


def find(module_name: str, name: str) -> tuple[ast.stmt, str]:
    """Follow imports to where `name` is defined."""
    module = importlib.import_module(module_name)
    body = ast.parse(inspect.getsource(module)).body
    if found := [(node, doc) for each, node, doc in members(body) if each == name]:
        return found[-1]
    source = next(
        "." * node.level + (node.module or "")
        for node in body
        if isinstance(node, ast.ImportFrom) and name in (alias.name for alias in node.names)
    )
    return find(importlib.import_module(source, module.__package__).__name__, name)


def signature(name: str, node: ast.stmt) -> str:
    if isinstance(node, ast.AnnAssign):
        text = f"{name}: {ast.unparse(node.annotation)}"
        simple = node.value and not isinstance(node.value, ast.Call | ast.Tuple)
        return f"{text} = {ast.unparse(node.value)}" if simple else text
    if not isinstance(node, Function):
        text = ast.unparse(node)
        return name if isinstance(node.value, ast.Call) or text.startswith("self.") else text
    decorators = [ast.unparse(each).rpartition(".")[2] for each in node.decorator_list]
    returns = ast.unparse(node.returns or ast.Constant(None))
    if "property" in decorators:
        return f"{name}: {returns}"
    call = f"{name}({ast.unparse(node.args).removeprefix('self').removeprefix(', ')})"
    if name == "__init__":
        return call
    prefix = "await " if isinstance(node, ast.AsyncFunctionDef) else ""
    for decorator, statement in (("contextmanager", "with"), ("asynccontextmanager", "async with")):
        if decorator in decorators:
            return f"{statement} {call} as {returns.partition('[')[2][:-1]}"
    return f"{prefix}{call} -> {returns}"


def entry(name: str, node: ast.stmt, doc: str) -> Iterator[str]:
    yield f"### {name}"
    if not isinstance(node, ast.ClassDef):
        yield from (f"`{signature(name, node)}`", doc)
        return
    yield from (f"`class {name}({', '.join(map(ast.unparse, node.bases))})`".replace("()", ""), doc)
    yield "\n".join(
        f"- `{signature(member, child)}`" + (f": {' '.join(text.split())}" if text else "")
        for member, child, text in members(node.body)
        if member == "__init__" or not member.startswith("_")
    )


def render() -> str:
    parts = ["# API reference", "Drawn from the docstrings by `docs/make_api.py`."]
    for module_name in MODULES:
        module = importlib.import_module(module_name)
        parts += f"## {module_name}", inspect.getdoc(module)
        for name in module.__all__:
            parts += entry(name, *find(module_name, name))
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
