"""examples/duplicates.py, on real folders."""

import os
import random
import subprocess
import sys
from collections import defaultdict

import pytest
import trio
from example_support import EXAMPLES, either_signal, load, run, start

duplicates = load("duplicates.py")


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


async def test_it_finds_what_comparing_all_contents_finds(tmp_path):
    rng, head = random.Random(1), duplicates.HEAD
    files, expected = {}, defaultdict(set)
    for n in range(600):  # Many differ only in their last byte, around the end of the head.
        size = rng.choice([1, 50, head - 1, head, head + 1, 3 * head])
        name = f"{n % 7}/{n % 3}/{n}"
        files[name] = data = bytes(size - 1) + bytes([rng.randrange(60)])
        expected[data].add(str(tmp_path / name))
    write(tmp_path, files)
    result = await duplicates.search([str(tmp_path)])
    found = sorted(sorted(file.path for file in same) for same in result.duplicates)
    assert found == sorted(sorted(paths) for paths in expected.values() if len(paths) > 1)
    assert (result.files, result.skipped) == (600, 0)


def test_links_pipes_and_overlapping_folders_are_no_duplicates_and_odd_names_are_quoted(tmp_path):
    odd = ["line\nbreak", os.fsdecode(b"\xff"), "\x1b[2J", "é x"]
    write(tmp_path, {"a/one": b"alone", "empty": b"", "void": b"", **dict.fromkeys(odd, b"same")})
    os.link(tmp_path / "a/one", tmp_path / "hard")
    os.mkfifo(tmp_path / "pipe")
    for name, target in {"soft": "a/one", "loop": ".", "dangling": "absent"}.items():
        os.symlink(target, tmp_path / name)
    status, out, _ = run("duplicates.py", ".", "a", "loop", cwd=tmp_path)
    assert status == 0
    assert out.splitlines() == [
        "4 copies of 4 bytes",
        r"  './\x1b[2J'",
        r"  './line\nbreak'",
        "  ./é x",
        r"  './\udcff'",
        "5 files, 1 sets of duplicates, 12 bytes wasted, 0 skipped",
    ]


def test_it_runs_without_what_windows_lacks(tmp_path):
    write(tmp_path, dict.fromkeys(["a", "\u03c9"], b"same"))
    program = """if True:
        import os, signal, sys, trio, trio_util, swactor_trio
        del os.O_NONBLOCK, os.O_NOFOLLOW, signal.SIGPIPE
        sys.platform = "win32"
        sys.stdout.reconfigure(encoding="cp1252")
        import duplicates
        sys.exit(duplicates.main())
    """
    command = [sys.executable, "-c", program, tmp_path]
    done = subprocess.run(command, cwd=EXAMPLES, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines()[1:3] == [f"  {tmp_path}/a", f"  {tmp_path}/\\u03c9"]


async def test_what_cannot_be_read_is_reported_and_the_search_goes_on(
    tmp_path, capsys, monkeypatch
):
    write(tmp_path, dict.fromkeys(["a", "b", "locked", "shut/c"], b"same"))
    for name, mode in {".": 0o755, "locked": 0, "shut": 0}.items():
        (tmp_path / name).chmod(mode)
    monkeypatch.chdir(tmp_path)
    user = os.geteuid()
    os.seteuid(user or 65534)  # Root can read anything.
    try:
        result = await duplicates.search(["."])
    finally:
        os.seteuid(user)
        (tmp_path / "shut").chmod(0o755)
    assert [sorted(file.path for file in same) for same in result.duplicates] == [["./a", "./b"]]
    assert result.skipped == 2
    assert {line for line in capsys.readouterr().err.splitlines() if "skipped" in line} == {
        "skipped ./locked: Permission denied",
        "skipped ./shut: Permission denied",
    }


@pytest.mark.parametrize("change", [b"shrunk", b"grown longer than it was", None])
async def test_a_file_that_changed_since_it_was_listed_is_skipped(tmp_path, change):
    path = tmp_path / "file"
    os.mkfifo(path) if change is None else path.write_bytes(change)
    found = await trio.to_thread.run_sync(duplicates.read_all, [duplicates.File(str(path), 10)])
    assert found == duplicates.Findings([], [f"{path}: it changed during the search"])


async def test_a_tree_deeper_than_the_recursion_limit_is_searched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = ["d/" * depth for depth in range(1, 1100)]
    for folder in folders:
        os.mkdir(folder)
    write(tmp_path, {"top": b"same", folders[-1] + "deep": b"same"})
    result = await duplicates.search(["."])
    os.remove(folders[-1] + "deep")
    os.removedirs(folders[-1])  # Since pytest's own clean-up recurses.
    assert [len(same) for same in result.duplicates] == [2]


@either_signal
def test_a_long_run_shows_progress_and_can_be_ended_in_the_middle_of_a_file(tmp_path, number):
    for name in "ab":
        with open(tmp_path / name, "wb") as sparse:
            sparse.truncate(1 << 40)
    with start("duplicates.py", tmp_path) as program:
        assert program.stderr.readline().startswith("... 2 files")
        status, out, err = program.finish(number)
    for name in "ab":
        (tmp_path / name).unlink()
    assert (status, out) == (130, "")
    assert [line for line in err.splitlines() if not line.startswith("...")] == ["interrupted"]
