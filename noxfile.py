"""The project's checks. `nox` runs lint, types and the tests; `.ci/run` runs the rest too."""

import shutil
import sys
import sysconfig

import nox

nox.options.sessions = ["lint", "types", "tests"]
nox.options.reuse_venv = "yes"
nox.options.default_venv_backend = "venv"
nox.options.download_python = "never"
nox.options.error_on_missing_interpreters = False

PYTHONS = ["3.11", "3.12", "3.13", "3.14", "3.14t", "3.15", "3.15t"]
THIS_PYTHON = "{}.{}{}".format(
    *sys.version_info[:2], "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
)
ENGINE_TESTS = "tests/engines"
NOT_THE_LIBRARY = ["examples", "test_benchmarks.py"]
# The tests that depend most on the behaviour of Trio, msgspec, trio-util and outcome.
DEPENDENCY_TESTS = {
    "hosted/test_": "asks backpressure ctrl_c engine",
    "net/test_net_": "codec endings exceptions libraries limits links processes protocol sockets",
    "simulation/test_sim_": "network replay trio_internals",
}


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code."""
    session.install("ruff")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """Run mypy --strict on the source and the examples."""
    session.install("-e", ".[examples,otel,postgres]", "mypy", "numpy")
    session.run("mypy", "--strict")


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into build/site. A broken link or a page left out is an error."""
    session.install("-e", ".[docs]")
    session.run("mkdocs", "build")


@nox.session
def tests(session: nox.Session) -> None:
    """Run pytest. Arguments after `--` go to it."""
    _test(session)


def _test(session: nox.Session, *options: str) -> None:
    session.install("-e", ".[test]")
    if shutil.which("npm"):
        session.run_install(
            *("npm", "install", "--prefix", ENGINE_TESTS, "--no-package-lock", "--no-audit"),
            external=True,
            silent=True,
        )
    session.run("pytest", *options, *session.posargs)


@nox.session(python=[python for python in PYTHONS if python != THIS_PYTHON])
def matrix(session: nox.Session) -> None:
    """Test the library on each of the other interpreters that can be found."""
    _test(session, *(f"--ignore=tests/{path}" for path in NOT_THE_LIBRARY))


@nox.session(python=PYTHONS[0])
def oldest(session: nox.Session) -> None:
    """Test the lower bounds of the dependencies. Arguments after `--` replace the chosen tests."""
    bounds = nox.project.load_toml("pyproject.toml")["project"]["dependencies"]
    session.install("-e", ".[test]", *(bound.replace(">=", "==") for bound in bounds))
    chosen = [
        f"tests/{start}{name}.py"
        for start, names in DEPENDENCY_TESTS.items()
        for name in names.split()
    ]
    session.run("pytest", *(session.posargs or chosen))


@nox.session
def sweep(session: nox.Session) -> None:
    """Simulate supervision, networks and clusters on many seeds: `nox -s sweep -- 20000`."""
    session.install("-e", ".[test]")
    seeds = session.posargs[0] if session.posargs else "5000"
    chosen = "tests/simulation", "tests/cluster/test_cluster_simulation.py"
    session.run("pytest", *chosen, "--timeout=0", env={"SWACTOR_SEEDS": seeds})


@nox.session(python="3.13")
def benchmarks(session: nox.Session) -> None:
    """Measure beside the rivals. Arguments after `--` go to `python -m benchmarks`."""
    session.install("-e", ".[bench]")
    session.run("python", "-m", "benchmarks", *session.posargs)
