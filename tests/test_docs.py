"""The manual's programs run, type-check and print what it says; it leaves nothing out."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAM = re.compile(
    r"^```python\n(.*?)^```\n(?:(?:(?!```).)*?^Output:\n\n```\w+\n(.*?)^```)?", re.M | re.S
)
PROGRAMS = {
    f"{page.stem.lower()}_{number}": match.groups()
    for page in PAGES
    for number, match in enumerate(PROGRAM.finditer(page.read_text(encoding="utf-8")), 1)
}


def run(*args, cwd):
    result = subprocess.run([sys.executable, *args], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_prints_what_the_page_says(name, tmp_path):
    code, expected = PROGRAMS[name]
    (tmp_path / "program.py").write_text(code)
    printed = run("program.py", cwd=tmp_path)
    assert printed.strip() == (expected or printed).strip()


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="one interpreter is enough for mypy")
def test_the_programs_type_check(tmp_path):
    for name, (code, _) in PROGRAMS.items():
        if not name.startswith("testing_"):  # Tests need no annotations.
            (tmp_path / f"{name}.py").write_text(code)
    assert "Success" in run("-m", "mypy", "--strict", *map(str, tmp_path.glob("*.py")), cwd=ROOT)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text("utf-8"))
    assert set(listed) == {page.name for page in (ROOT / "docs").glob("*.md")}


def test_the_reference_has_every_public_module():
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for path in ROOT.glob("swactor_*/**/*.py")
    }
    shown = re.findall(r"^::: (\S+)", (ROOT / "docs" / "reference.md").read_text("utf-8"), re.M)
    assert set(shown) == {module for module in modules if "._" not in module}


def test_the_changelog_opens_with_this_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    versions = re.findall(r"^## (\d.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)
    assert versions[0] == project["version"]


def test_the_full_check_runs_the_readmes_test_command():
    commands = re.search(r"```sh\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    assert commands.splitlines()[1] in (ROOT / ".ci" / "run").read_text("utf-8")
