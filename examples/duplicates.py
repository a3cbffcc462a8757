"""Find files with the same contents under one or more folders.

Prints each set of duplicates, those that waste most first. Only regular files that are not empty
count: symbolic links are not followed, and a file with several hard links is one file. What cannot
be read is reported and skipped, and makes the exit status 1.
"""

import argparse
import hashlib
import io
import os
import signal
import sys
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import trio
from trio_util import move_on_when

from swactor_core import Actor, Address, Ctx, Escalate, Flow, Reply, RuntimeConfig
from swactor_core.patterns import Pool
from swactor_trio import open_runtime, pump

HEAD = 16 * 1024  # Most files of one size already differ this early.
BATCH = 128  # Files per trip to a thread.
READERS = 4

# Windows needs the first flag, and lacks the others. They matter if a pipe or a link has taken a
# file's place since it was listed.
OPEN_FLAGS = sum(getattr(os, flag, 0) for flag in ("O_BINARY", "O_NONBLOCK", "O_NOFOLLOW"))


class File(NamedTuple):
    """A file, and what is known of it. Only files that are alike so far are read any further."""

    path: str
    size: int
    read: int = 0
    digest: bytes = b""


@dataclass
class Findings:
    files: list[File] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Progress:
    pass


@dataclass(frozen=True)
class Result:
    duplicates: list[list[File]]
    files: int
    skipped: int


@dataclass(frozen=True)
class GetResult:
    reply_to: Reply[Result]


@dataclass(frozen=True)
class Read:
    files: list[File]
    index: Address[Findings]


IndexMessage = Findings | Progress | GetResult


class Index(Actor[IndexMessage]):
    """Groups the files that are alike so far, and has those with company read further."""

    def __init__(self, folders: list[str], readers: Address[Read]) -> None:
        self.folders = folders
        self.readers = readers
        self.groups: dict[tuple[int, int, bytes], list[File]] = {}
        self.files = self.skipped = self.bytes_read = 0

    def on_start(self, ctx: Ctx[IndexMessage]) -> None:
        pump(ctx, scan(self.folders), lambda found: found, then=lambda _, end: end.unwrap())
        ctx.send_every(1.0, Progress())

    def handle(self, ctx: Ctx[IndexMessage], msg: IndexMessage) -> None:
        match msg:
            case Findings(files, problems):
                for problem in problems:
                    print(f"skipped {problem}", file=sys.stderr)
                self.skipped += len(problems)
                unread = [each for file in files for each in self.add(file)]
                heads = [file for file in unread if not file.read]
                for batch in [heads, *([file] for file in unread if file.read)]:
                    if batch:
                        ctx.send(self.readers, Read(batch, ctx.self_addr))
            case Progress():
                print(f"... {self.files:,} files, {self.bytes_read:,} bytes read", file=sys.stderr)
            case GetResult(reply_to):
                same = [g for g in self.groups.values() if g[1:] and g[0].read == g[0].size]
                ctx.send(reply_to, Result(same, self.files, self.skipped))

    def add(self, file: File) -> list[File]:
        """Put a file in its group, and return those that must now be read further."""
        self.files += not file.read
        self.bytes_read += file.read
        group = self.groups.setdefault((file.size, file.read, file.digest), [])
        group.append(file)
        if len(group) == 1 or file.read == file.size:
            return []
        return group if len(group) == 2 else [file]


class Reader(Actor[Read]):
    """Hashes one batch at a time, on a thread."""

    def handle(self, ctx: Ctx[Read], msg: Read) -> None:
        ctx.run(self.read, msg)

    def read(self, ctx: Ctx[Read], msg: Read) -> Flow[None]:
        found = yield from ctx.spawn_blocking(read_all, msg.files)
        ctx.send(msg.index, found)


def read_all(files: list[File]) -> Findings:
    found = Findings()
    for file in files:
        try:
            found.files.append(read_further(file))
        except OSError as error:
            found.problems.append(complaint(file.path, error))
    return found


def read_further(file: File) -> File:
    """Hash a file's head, or all of it if that is done."""
    left = wanted = file.size if file.read else min(file.size, HEAD)
    digest = hashlib.sha256()
    fd = os.open(file.path, os.O_RDONLY | OPEN_FLAGS)
    try:
        while left and (chunk := os.read(fd, min(left, 1 << 20))):
            trio.from_thread.check_cancelled()  # So that Ctrl-C need not wait for a huge file.
            digest.update(chunk)
            left -= len(chunk)
        if left or os.fstat(fd).st_size != file.size:
            raise OSError("it changed during the search")
    finally:
        os.close(fd)
    return File(file.path, file.size, wanted, digest.digest())


async def scan(folders: list[str]) -> AsyncIterator[Findings]:
    entries = walk(folders)
    while batch := await trio.to_thread.run_sync(list, islice(entries, BATCH)):
        files = [each for each in batch if isinstance(each, File)]
        yield Findings(files, [each for each in batch if isinstance(each, str)])


def walk(folders: list[str]) -> Iterator[File | str]:
    """Yield each file once, or a complaint. It does not recurse, so no tree is too deep."""
    seen: set[tuple[int, int]] = set()

    def is_new(info: os.stat_result) -> bool:
        before = len(seen)
        seen.add((info.st_dev, info.st_ino))
        return len(seen) > before

    pending = folders[::-1]
    while pending:
        trio.from_thread.check_cancelled()
        folder = pending.pop()
        try:
            entries = list(os.scandir(folder)) if is_new(os.stat(folder)) else []
        except OSError as error:
            yield complaint(folder, error)
            continue
        for entry in entries:
            try:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif entry.is_file(follow_symlinks=False):
                    info = os.lstat(entry.path)
                    if info.st_size and (info.st_nlink == 1 or is_new(info)):
                        yield File(entry.path, info.st_size)
            except OSError as error:
                yield complaint(entry.path, error)


def complaint(path: str, error: OSError) -> str:
    return f"{shown(path)}: {error.strerror or error}"


def shown(path: str) -> str:
    """Quote a name that would otherwise break a line or steer the terminal."""
    return path if path.isprintable() else repr(path)


async def search(folders: list[str]) -> Result:
    # Any failure here is a bug, and must end the search rather than leave a hole in its result.
    async with open_runtime(RuntimeConfig(supervise=Escalate())) as runtime:
        readers = runtime.spawn(Pool.of(Reader, size=READERS, routing="free", supervise=Escalate()))
        index = runtime.spawn(Index, folders, readers)
        await runtime.wait_idle()
        return await runtime.ask(index, GetResult)


async def search_until_signal(folders: list[str]) -> Result | None:
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with move_on_when(signals.__anext__):
            return await search(folders)
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", metavar="folder")
    folders = parser.parse_args().folders
    for folder in folders:
        if not os.path.isdir(folder):
            parser.error(f"{shown(folder)} is not a folder")

    result = trio.run(search_until_signal, folders)
    if result is None:
        print("interrupted", file=sys.stderr)
        return 130

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # From here on, end quietly, as under `| head`.
    if sys.platform != "win32":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack the letters of a name.
        sys.stdout.reconfigure(errors="backslashreplace")
    sets = [(same[0].size * (len(same) - 1), sorted(same)) for same in result.duplicates]
    for _, same in sorted(sets, key=lambda each: (-each[0], each[1])):
        print(f"{len(same)} copies of {same[0].size:,} bytes")
        for file in same:
            print(f"  {shown(file.path)}")
    wasted = sum(waste for waste, _ in sets)
    print(
        f"{result.files:,} files, {len(sets):,} sets of duplicates, {wasted:,} bytes wasted, "
        f"{result.skipped:,} skipped"
    )
    return 1 if result.skipped else 0


if __name__ == "__main__":
    sys.exit(main())
