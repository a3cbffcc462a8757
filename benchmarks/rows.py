"""What is compared: every row's workload, size, rivals, right answer and targets."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from . import savina
from .common import CRUNCH, ROUNDS
from .common_durable import FAULTS, total_of_answers

RIVALS = {
    "uvloop": "uvloop",
    "trio": "Trio",
    "casty": "casty",
    "pykka": "Pykka",
    "thespian": "Thespian",
    "xoscar": "xoscar",
    "erlang": "Erlang",
}
K, M = 1000, 1_000_000


def _sum_below(n: int, *_: int) -> int:
    return n * (n - 1) // 2


def _ring(n: int, size: int, *_: int) -> int:
    return n % size + 1


def _pairs(n: int, pairs: int, *_: int) -> int:
    return pairs * _ring(n // pairs, 2)


# Any other workload answers with the sum of the numbers below `n`.
_ANSWERS: dict[str, Callable[..., int]] = {
    "ring": _ring,
    "carried_ring": _ring,
    "ping_pong_across": lambda n, _: _ring(n, 2),
    "parallel": _pairs,
    "timer_lateness": _pairs,
    "remote_ask": lambda n, size, *_: n * size,
    "array": lambda n, size: n * size,
    "array_over_pipe": lambda n, size: n * size,
    "pool": lambda n, _: n * _sum_below(CRUNCH) + CRUNCH * _sum_below(n),
    "timers": lambda n, keep: sum(range(0, n, keep)),
    "publish": lambda n: n // ROUNDS * _sum_below(ROUNDS),
    "ask_all": lambda n: n,
    "importing": lambda n: n,
    "durable_counters": total_of_answers,
    "postgres_counters": total_of_answers,
    "postgres_failover": lambda *_: 0,
    "postgres_idle": lambda n, _: n,
    "savina": lambda n, program: savina.ANSWERS[program](n),
}


@dataclass(frozen=True)
class Run:
    """One workload on one side. Rows that name an equal run share its measurements."""

    side: str
    workload: str
    n: int
    args: tuple[int, ...] = ()
    free_threaded: bool = False

    def answer(self) -> int:
        return _ANSWERS.get(self.workload, _sum_below)(self.n, *self.args)

    def __str__(self) -> str:
        return " ".join(map(str, (self.side, self.workload, self.n, *self.args)))


@dataclass(frozen=True)
class Bar:
    """A target and a goal: least ratios against `versus`, or with `None` greatest figures."""

    versus: str | None
    target: float | None
    goal: float | None = None


@dataclass(frozen=True)
class Row:
    """Our run beside others, by their labels. `figure` names what is read from each."""

    key: str
    title: str
    ours: Run
    others: dict[str, Run] = field(default_factory=dict)
    bars: tuple[Bar, ...] = ()
    figure: str = "time"

    def runs(self) -> list[Run]:
        return [self.ours, *self.others.values()]

    def only(self, keep: Callable[[str, Run], bool]) -> "Row":
        """Leave out the other runs that `keep(label, run)` refuses."""
        return replace(self, others={k: run for k, run in self.others.items() if keep(k, run)})

    def judged(self) -> "Row":
        """Leave out the other runs that no bar names."""
        return self.only(lambda label, _: any(bar.versus == label for bar in self.bars))

    def aim(self, versus: str | None, target: float | None, goal: float | None = None) -> "Row":
        return replace(self, bars=(*self.bars, Bar(versus, target, goal)))

    def beside(self, label: str, other: Run) -> "Row":
        return replace(self, others={**self.others, label: other})

    def varied(self, label: str, *args: int) -> "Row":
        """Compare with our own run under other arguments."""
        return self.beside(label, replace(self.ours, args=args))

    def reading(self, figure: str) -> "Row":
        return replace(self, figure=figure)


def _row(key: str, title: str, workload: str, n: int, *args: int, **sizes: int) -> Row:
    """`sizes` names the rivals, each with its own `n`, so that none takes long."""
    others = {
        label: Run(side, workload, sizes[side], args)
        for side, label in RIVALS.items()
        if side in sizes
    }
    return Row(key, title, Run("swactor", workload, n, args), others)


def _sizes(n: int, **smaller: int) -> dict[str, int]:
    """Every rival at `n`, but for those named. Zero leaves one out."""
    return {side: size for side in RIVALS if (size := smaller.get(side, n))}


_HOPS = _sizes(20_001, uvloop=150_001, erlang=M + 1, pykka=5_001, xoscar=10_001)
_FLOOD = _sizes(2 * M, uvloop=300 * K, casty=100 * K, pykka=30 * K, thespian=20 * K, xoscar=30 * K)
# Thespian's simple base takes one ask at a time, and none from an actor.
_ASKS = _sizes(20 * K, trio=30 * K, uvloop=80 * K, erlang=400 * K, pykka=3 * K, thespian=0)
_MANY_ASKS = _ASKS | {"uvloop": 200 * K, "trio": 100 * K}
_FAR_SENDS = {"trio": 300 * K, "casty": 100 * K, "xoscar": 10 * K}
_FAR_ASKS = {"trio": 5 * K, "casty": 3 * K, "xoscar": K}
_SPAWNS = _sizes(10 * K, casty=100 * K, erlang=100 * K, pykka=K, xoscar=3 * K)
_IDLERS = _SPAWNS | {"casty": 10 * K}

_COUNTING = _row("counting", "Counting: one actor to another", "counting", 2 * M, **_FLOOD)
_INGRESS = _row("ingress", "Ingress: `send_to` from a task", "ingress", 2 * M, **_FLOOD)
_SPAWN = _row("spawn", "Spawn, one message each", "spawn", 100 * K, M, **_SPAWNS)
# In batches, so that the memory of messages in flight is used again and does not count.
_MEMORY = _row("memory", "Memory per idle actor", "spawn", 100 * K, K, **_IDLERS).reading("bytes")
_THREADS = Run("swactor", "parallel", 3 * M + 8, (8, 2), free_threaded=True)

_SKYNET = _row("skynet", "Skynet, per leaf", "skynet", 100 * K, uvloop=100 * K, erlang=100 * K)
_CHURN = _row("churn", "Churn: a child for each request", "churn", 100 * K, uvloop=100 * K)
_SESSIONS = _row("sessions", "Sessions: start, then leave", "sessions", 100 * K, uvloop=100 * K)
_SESSION_MEMORY = _row(
    "session-memory", "Memory per session", "idle_sessions", 100 * K, K, uvloop=20 * K
).reading("bytes")
_TIMED_ASK = _row("timed-ask", "`ctx.ask` with a timeout", "timed_ask", 60 * K, uvloop=60 * K)
_FLOW_ASKS = _row("flow-asks", "Asks in a loop, in one flow", "flow_asks", 100 * K, uvloop=80 * K)
_FLOWS = _row("flows", "A flow for each request", "flow_requests", 20 * K, uvloop=20 * K)

TARGETS = [
    _row("ping-pong", "Ping-pong", "ring", 1_500_001, 2, **_HOPS)
    .aim("uvloop", 8)
    .aim("Erlang", 1, 2),
    _row("ring", "Ring of 503", "ring", 1_500_001, 503, **_HOPS)
    .aim("uvloop", 8)
    .aim("Erlang", 1, 2),
    _COUNTING.aim("Trio", 1.5, 2),
    _INGRESS.aim("Trio", 1, 2),
    _row("ask", "`await ask`, one at a time", "ask", 60 * K, thespian=10 * K, **_ASKS)
    .beside("a bare checkpoint", Run("trio", "checkpoint", 100 * K))
    .aim("Trio", 2)
    .aim("a bare checkpoint", None, 0.9),
    _row("ask-100", "`await ask`, 100 tasks", "ask", 100 * K, 100, **_MANY_ASKS).aim(
        "Trio", 1, 1.5
    ),
    _row(
        "ask-3k", "`await ask`, 3,000 tasks", "ask", 100 * K, 3 * K, uvloop=200 * K, trio=100 * K
    ).aim("Trio", 1, 1.5),
    _row("ctx-ask", "`ctx.ask` between actors", "actor_ask", 120 * K, **_ASKS).aim(
        "uvloop", 1.25, 3
    ),
    _SPAWN.aim("casty", 7).aim("Erlang", None, 2),
    _MEMORY.aim(None, 500, 270),
    _SKYNET.beside("uvloop, leaves with no queue", Run("uvloop", "skynet", 100 * K, (1,)))
    .aim("uvloop", 2.5)
    .aim("uvloop, leaves with no queue", None),
    _row("skynet-1m", "Skynet, a million leaves", "skynet", M, erlang=M).aim("Erlang", None, 1),
    _CHURN.aim("uvloop", 1, 2),
    _SESSIONS.aim("uvloop", 2.5, 5),
    _SESSION_MEMORY.aim(None, 1000, 600),
    _TIMED_ASK.aim("uvloop", 1.6, 3),
    _FLOW_ASKS.aim("uvloop", 1.5, 2.3),
    _FLOWS.aim("uvloop", 1, 1.6),
    _row(
        "context", "Ping-pong with `carry_context`", "carried_ring", 500_001, 2, uvloop=150_001
    ).aim("uvloop", 3.5, 6),
    _row("remote-send", "Remote one-way", "remote_send", 600 * K, **_FAR_SENDS).aim(
        "casty", 10, 15
    ),
    _row("remote-ask", "Remote ask, one at a time", "remote_ask", 5 * K, 10, **_FAR_ASKS).aim(
        "casty", 2, 4
    ),
    _row("array", "A 64 MiB array to a worker process", "array", 5, 64 << 20)
    .beside("`multiprocessing.Pipe`", Run("swactor", "array_over_pipe", 5, (64 << 20,)))
    .aim("`multiprocessing.Pipe`", 0.5),
    Row("threads", "Two worker threads, free-threaded", _THREADS)
    .varied("one thread", 8, 1)
    .aim("one thread", 1.8, 1.95),
    _row("processes", "CPU-bound pool, two processes", "pool", 120, 2)
    .varied("one process", 1)
    .aim("one process", 1.7, 1.9),
]


def _operation(key: str, title: str, workload: str, n: int, *args: int, trio: int = 0) -> Row:
    return _row(key, title, workload, n, *args, trio=trio or n).aim("Trio", 0.7, 2)


_SCALED = [
    _operation("tree", "Spawn and end a tree of children", "tree", 10 * K),
    _operation("timers", "Timers set and fired", "timers", 100 * K, 1, trio=10 * K),
    _operation("cancel", "Timers set, 99% cancelled", "timers", 100 * K, 100, trio=10 * K),
    _operation("tasks", "Tasks, with results", "tasks", 5 * K, 0),
    _operation("blocking", "Blocking calls, with results", "tasks", K, 1),
    _operation("watch", "Watch, stop and be told", "watch", 10 * K),
    _operation("restart", "Fail, log and restart", "restart", 5 * K),
    _operation("stash", "Stash and unstash", "stash", 200 * K),
    _operation("publish", "Publish to 10,000, per delivery", "publish", 10 * K * ROUNDS),
    _operation("ask-all", "`ask_all`, per answer", "ask_all", 5 * K),
    _operation("waiting-send", "`send_when_ready`", "waiting_send", 20 * K),
    _operation("pump", "`pump`", "pumping", 20 * K),
    _operation("outbox", "`Outbox`", "outbox", 30 * K),
    _operation("from-thread", "Sends from another thread", "from_thread", 100 * K),
    _operation("cross-ping", "Ping-pong across inline workers", "ping_pong_across", 20_001, 0),
    _operation("cross-count", "Counting across inline workers", "counting_across", 300 * K, 0),
    _operation("thread-ping", "Ping-pong across worker threads", "ping_pong_across", 5_001, 1),
    _operation("thread-count", "Counting across worker threads", "counting_across", 300 * K, 1),
    _operation("tls-send", "TLS one-way", "remote_send", 100 * K, 1),
    _operation("tls-ask", "TLS ask", "remote_ask", 500, 10, 1),
    _operation("10B", "Remote ask with 10 B", "remote_ask", K, 10),
    _operation("10KiB", "Remote ask with 10 KiB", "remote_ask", K, 10 << 10),
    _operation("1MiB", "Remote ask with 1 MiB", "remote_ask", 50, 1 << 20),
    _operation("64MiB", "Remote ask with 64 MiB", "remote_ask", 1, 64 << 20),
    _operation("lifetime", "Start, one message, shut down", "lifetime", 300),
]
_TRACED = _row("trace", "Ping-pong with tracing on", "ring", 50_001, 2, 1)
_UNTRACED = Run("swactor", "ring", M + 1, (2,))
OPERATIONS = [
    *_SCALED,
    _operation("ask-1k", "`await ask`, 1,000 tasks", "ask", 100 * K, K),
    _operation("ask-10k", "`await ask`, 10,000 tasks", "ask", 100 * K, 10 * K),
    _operation("import", "Import", "importing", 1),
    _TRACED.beside("tracing off", _UNTRACED),
    _row("traced", "Ping-pong after a trace has ended", "ring", M + 1, 2, 0, 1).beside(
        "tracing off", _UNTRACED
    ),
]


GROWTH = Bar(None, 1.4, 1.1)
"""By how much the cost of each operation may grow at ten times the size."""


def _tenfold(row: Row, n: int = 0) -> Row:
    small = replace(row.ours, n=n or row.ours.n)
    large = replace(small, n=10 * small.n)
    title = "Publish to 10,000, then to 100,000" if row.key == "publish" else row.title
    return Row(row.key, title, large, {"a tenth": small}, figure=row.figure)


SCALE = [
    *(_tenfold(row, M) for row in (_COUNTING, _INGRESS)),
    *map(
        _tenfold,
        (_SPAWN, _MEMORY, _SKYNET, _CHURN, _SESSIONS, _TIMED_ASK, _FLOWS, *_SCALED, _TRACED),
    ),
]

SAVINA = [
    _row(key, title, "savina", n, program, uvloop=n, trio=n)
    for program, (key, title, n) in enumerate(
        [
            ("big", "Big", 240 * K),
            ("chameneos", "Chameneos", 200 * K),
            ("fork-join", "Fork-join", 300 * K),
            ("philosophers", "Dining philosophers, per meal", 20 * K),
        ]
    )
]

_ASKED = _row("ask", "`await ask`", "ask_latency", 50 * K, uvloop=50 * K, trio=50 * K)
_LATE = _row("late", "Timer lateness, actors saturated", "timer_lateness", 4 * M, 50, trio=200 * K)
_BLOCKED = [
    _row("blocking", "A blocking call's lateness, actors idle", "blocking_latency", 200, 0),
    _row("blocking-busy", "The same beside a busy actor", "blocking_latency", 200, 1),
]
LATENCY = [
    replace(row, key=f"{row.key}-{figure}", title=f"{row.title}, {figure}", figure=figure)
    for row in (_ASKED, _LATE, *_BLOCKED)
    for figure in ("median", "p99")
]


def _sqlite(callers: int, n: int, target: float, goal: float) -> Row:
    title = f"Durable counters on SQLite, {callers:,} calling"
    rival = Run("trio", "durable_counters", 5 * K, (callers,))
    ours = Run("swactor", "durable_counters", n, (callers,))
    label = "an UPDATE for each call"
    return Row(f"sqlite-{callers}", title, ours, {label: rival}).aim(label, target, goal)


def _many_keys(figure: str, title: str) -> Row:
    """Flat is a ratio of 1, and the targets leave room for noise."""
    ours, label = Run("swactor", "durable_keys", M, (10 * K,)), "100,000 keys"
    row = Row(f"keys-{figure}", title, ours, {label: replace(ours, n=100 * K)}, figure=figure)
    return row.aim(label, 0.9 if figure == "peak" else 0.5)


DURABLE = [
    _sqlite(1, 5 * K, 0.6, 1),
    _sqlite(100, 30 * K, 4, 8),
    _sqlite(K, 30 * K, 4, 10),
    _many_keys("peak", "Peak memory, a million keys with 10,000 active"),
    _many_keys("start-up", "Start-up, a million keys and timers"),
]


def _postgres(callers: int, n: int, target: float, goal: float) -> Row:
    title, label = f"Durable counters on PostgreSQL, {callers:,} calling", "an UPDATE for each call"
    ours = Run("swactor", "postgres_counters", n, (callers,))
    rival = replace(ours, side="uvloop", n=min(n, 10 * K))
    return Row(f"postgres-{callers}", title, ours, {label: rival}).aim(label, target, goal)


def _server_time(callers: int, n: int) -> Row:
    title = f"The server's time for each turn, {callers:,} calling"
    ours = Run("swactor", "postgres_counters", n, (callers,))
    return Row(f"server-{callers}", title, ours, figure="server").aim(None, None)


def _pause(fault: str, title: str, target: float, goal: float | None) -> Row:
    ours = Run("swactor", "postgres_failover", 3, (FAULTS.index(fault),))
    row = Row(f"pause-{fault.lower()}", f"Longest pause {title}", ours, figure="pause")
    return row.aim(None, target, goal)


CLUSTER = [
    _postgres(1, 3 * K, 0.6, 1),
    _postgres(100, 30 * K, 2, 4)
    .beside("casty", Run("casty", "postgres_counters", 5 * K, (100,)))
    .aim("casty", 2, 5),
    _postgres(K, 30 * K, 2, 8),
    _pause("SIGKILL", "after `kill -9` of a node", 0.5, 0.1),
    _pause("SIGSTOP", "after SIGSTOP, with a lease of 5 s", 6, None),
    _pause("join", "when a node joins", 0.5, 0.05),
    _pause("leave", "when a node leaves", 0.5, 0.05),
    _server_time(1, 3 * K),
    _server_time(100, 30 * K),
    _server_time(K, 30 * K),
    Row(
        "postgres-idle",
        "The server's time in each second, for 20 idle nodes",
        Run("swactor", "postgres_idle", 20, (10,)),
        figure="server",
    ).aim(None, None),
]


@dataclass(frozen=True)
class Suite:
    title: str
    rows: list[Row]


SUITES = {
    "targets": Suite("Targets", TARGETS),
    "operations": Suite("Other operations, beside plain Trio", OPERATIONS),
    "scale": Suite("At ten times the size", SCALE),
    "savina": Suite("Savina programs", SAVINA),
    "latency": Suite("Latency", LATENCY),
    "durable": Suite("Durable actors", DURABLE),
    "cluster": Suite("Clusters on PostgreSQL", CLUSTER),
}
