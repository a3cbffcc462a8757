"""The project's checks. `nox` runs lint, types and the tests on every interpreter that it finds."""

import shutil

import nox

nox.options.sessions = ["lint", "types", "tests"]
nox.options.reuse_venv = "yes"
nox.options.default_venv_backend = "venv"
nox.options.download_python = "never"
nox.options.error_on_missing_interpreters = False

PYTHONS = ["3.11", "3.12", "3.13", "3.14", "3.14t", "3.15", "3.15t"]
ENGINE_TESTS = "tests/engines"


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code."""
    session.install("ruff")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """Run mypy --strict on the source and the examples."""
    session.install("-e", ".[examples,otel]", "mypy")
    session.run("mypy", "--strict")


@nox.session(python=PYTHONS)
def tests(session: nox.Session) -> None:
    """Run pytest. Arguments after `--` go to it."""
    session.install("-e", ".[test]")
    if shutil.which("npm"):
        session.run_install(
            *("npm", "install", "--prefix", ENGINE_TESTS, "--no-package-lock", "--no-audit"),
            external=True,
            silent=True,
        )
    session.run("pytest", *session.posargs)


@nox.session
def sweep(session: nox.Session) -> None:
    """Simulate supervision and network faults on many seeds: `nox -s sweep -- 20000`."""
    session.install("-e", ".[test]")
    seeds = session.posargs[0] if session.posargs else "5000"
    session.run("pytest", "tests/simulation", "--timeout=0", env={"SWACTOR_SEEDS": seeds})


@nox.session(python="3.13")
def benchmarks(session: nox.Session) -> None:
    """Measure beside the rivals. Arguments after `--` go to `python -m benchmarks`."""
    session.install("-e", ".[bench]")
    session.run("python", "-m", "benchmarks", *session.posargs)
