"""Installed outside the checkout, the distribution runs."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHIPPED = ["swactor_core", "swactor_trio"]

pytestmark = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="the distribution is the same for every interpreter"
)


def run(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def from_wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def from_git(folder):
    """A repository of the work tree, so that uncommitted changes are tested too."""
    repo = folder / "repo"
    for package in SHIPPED:
        shutil.copytree(ROOT / package, repo / package)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, repo)
    run("git", "init", cwd=repo)
    run("git", "add", ".", cwd=repo)
    run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-mx", cwd=repo)
    return f"git+{repo.as_uri()}"


needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


@pytest.mark.parametrize("source", [from_wheel, pytest.param(from_git, marks=needs_git)])
def test_the_example_runs_on_an_installed_copy(source, tmp_path):
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    python = tmp_path / "env" / "bin" / "python"
    run(python, "-m", "pip", "install", source(tmp_path), cwd=tmp_path)
    data = tmp_path / "data"
    data.mkdir()
    for name, text in {"twin1": "same", "twin2": "same", "single": "else"}.items():
        (data / name).write_text(text)

    found = run(python, shutil.copy(ROOT / "examples/duplicates.py", tmp_path), data, cwd=tmp_path)

    assert [name in found for name in ("twin1", "twin2", "single")] == [True, True, False]
    run(python, "-c", "import swactor_trio.net, swactor_trio.testing", cwd=tmp_path)
    typed = sorted(path.parent.name for path in (tmp_path / "env/lib").rglob("swactor_*/py.typed"))
    assert typed == SHIPPED
