"""The chat's actors: a lobby, one for each room, and one for each connection.

A connection's lobby and room may be in another process. Nothing here needs to know.
"""

import json
import unicodedata
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

import outcome
import trio
from starlette.websockets import WebSocket

from swactor_core import Actor, Address, Ctx, Escalate, Handle, Stopped
from swactor_trio import Outbox, pump

# Lines wait to travel together, for longer in a larger room, so that a crowd costs few frames.
FRAMES_PER_SECOND = 2500
SHORTEST_WAIT = 0.02


@dataclass(frozen=True)
class Frame:
    """JSON for the page: {"room", "name"} once on joining, and after that lists of `Say`."""

    data: str


@dataclass(frozen=True)
class Say:
    name: str | None
    text: str
    notice: bool = False


@dataclass(frozen=True)
class Welcome:
    room: Address[Say]


@dataclass(frozen=True)
class Refused:
    why: str


@dataclass(frozen=True)
class Join:
    room: str
    name: str
    member: Address[Frame | Welcome | Refused]
    key: str = ""
    """A page's secret, with which it takes its name back from a connection that it has lost."""


LINKED = [Frame, Say, Welcome, Refused, Join]
"""The messages that cross between servers."""


@dataclass(frozen=True)
class Leave:
    join: Join


@dataclass(frozen=True)
class Timeout:
    pass


def frame_of(lines: list[Say]) -> Frame:
    return Frame(json.dumps([vars(line) for line in lines], ensure_ascii=False))


def likeness(name: str) -> str:
    """What names share if they differ only in case, width, spaces or invisible characters."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(c for c in folded if c.isprintable() and not c.isspace())


class Lobby(Actor[Join]):
    """Makes rooms, gives out the names in them, and ends them when they are empty.

    All that happens here, one at a time, so a join finds either a room that stays or none at all.
    """

    def __init__(self) -> None:
        self.rooms: dict[str, Address[Join | Leave]] = {}
        self.owners: dict[str, dict[str, Join]] = {}  # By room, and then by likeness.

    def handle(self, ctx: Ctx[Join], msg: Join) -> None:
        name = likeness(msg.name)
        if not name:
            ctx.send(msg.member, Refused("that name is blank"))
            return
        if owner := self.owners.get(msg.room, {}).get(name):
            if not msg.key or msg.key != owner.key:
                ctx.send(msg.member, Refused("that name is taken"))
                return
            ctx.send(owner.member, Refused("you joined again"))
            ctx.send(self.rooms[msg.room], Leave(owner))
        if msg.room not in self.rooms:
            self.rooms[msg.room] = ctx.spawn(Room, supervise=Escalate())
        self.owners.setdefault(msg.room, {})[name] = msg
        ctx.send(self.rooms[msg.room], msg)
        ctx.watch(msg.member, then=partial(self.left, msg))  # Also if its server is lost.

    def left(self, join: Join, ctx: Ctx[Join], _: Stopped) -> None:
        owners, name = self.owners.get(join.room, {}), likeness(join.name)
        if owners.get(name) is not join:  # It was replaced, and has left already.
            return
        del owners[name]
        ctx.send(self.rooms[join.room], Leave(join))
        if not owners:
            del self.owners[join.room]
            ctx.stop(self.rooms.pop(join.room))


RoomMessage = Join | Leave | Say | Timeout


class Room(Actor[RoomMessage]):
    """Puts all that is said in one order, and sends that to every member."""

    def __init__(self) -> None:
        self.members: set[Address[Frame]] = set()
        self.lines: list[Say] = []
        self.timer: Handle | None = None

    def handle(self, ctx: Ctx[RoomMessage], msg: RoomMessage) -> None:
        match msg:
            case Join(_, name, member):
                self.members.add(member)
                ctx.send(member, Welcome(ctx.self_addr))
                self.say(ctx, Say(name, "joined", notice=True))
            case Leave(join):
                self.members.remove(join.member)
                self.say(ctx, Say(join.name, "left", notice=True))
            case Say():
                self.say(ctx, msg)
            case Timeout():
                self.flush(ctx)

    def on_drain(self, ctx: Ctx[RoomMessage]) -> None:
        self.flush(ctx)

    def say(self, ctx: Ctx[RoomMessage], line: Say) -> None:
        if not self.lines:
            wait = max(SHORTEST_WAIT, len(self.members) / FRAMES_PER_SECOND)
            self.timer = ctx.send_after(wait, Timeout())
        self.lines.append(line)

    def flush(self, ctx: Ctx[RoomMessage]) -> None:
        if self.timer:
            self.timer.cancel()
        if self.lines:
            frame, self.lines = frame_of(self.lines), []
            for member in self.members:
                ctx.send(member, frame)


@dataclass(frozen=True)
class Limits:
    idle: float
    rate: float
    backlog: int


ConnectionMessage = Welcome | Refused | Frame | Say | Timeout


class Connection(Actor[ConnectionMessage]):
    """One client. Whether it floods or never reads, it costs a bounded amount of memory."""

    def __init__(
        self,
        socket: WebSocket,
        lobby: Address[Join],
        room: str,
        name: str,
        limits: Limits,
    ) -> None:
        self.socket, self.lobby, self.limits = socket, lobby, limits
        self.room_name, self.name = room, name
        self.key = socket.query_params.get("key", "")
        self.timer: Handle | None = None

    def on_start(self, ctx: Ctx[ConnectionMessage]) -> None:
        self.outbox = Outbox(ctx, self.write, limit=self.limits.backlog, flush_timeout=1)
        ctx.send(self.lobby, Join(self.room_name, self.name, ctx.self_addr, self.key))
        ctx.watch(self.lobby, then=lambda ctx, _: self.dismiss(ctx, "the room's server is gone"))
        self.restart_timer(ctx)

    def handle(self, ctx: Ctx[ConnectionMessage], msg: ConnectionMessage) -> None:
        match msg:
            case Welcome(room):
                self.room = room
                self.outbox.put(Frame(json.dumps({"room": self.room_name, "name": self.name})))
                pump(ctx, self.read(), partial(Say, self.name), then=self.hung_up, daemon=True)
            case Refused(why):
                self.dismiss(ctx, why)
            case Say():
                ctx.send(self.room, msg)
                self.restart_timer(ctx)
            case Frame():
                if not self.outbox.put(msg):  # To skip a frame would leave a gap in its history.
                    ctx.kill(ctx.self_addr)
            case Timeout():
                self.dismiss(ctx, "you were idle for too long")

    def on_stop(self, ctx: Ctx[ConnectionMessage], error: Exception | None) -> None:
        if self.timer:
            self.timer.cancel()

    def restart_timer(self, ctx: Ctx[ConnectionMessage]) -> None:
        if self.timer:
            self.timer.cancel()
        self.timer = ctx.send_after(self.limits.idle, Timeout())

    def dismiss(self, ctx: Ctx[ConnectionMessage], why: str) -> None:
        self.outbox.put(frame_of([Say(None, why, notice=True)]))
        ctx.stop()

    def hung_up(self, ctx: Ctx[ConnectionMessage], result: "outcome.Maybe[None]") -> None:
        result.unwrap()
        ctx.stop()

    async def read(self) -> AsyncIterator[str]:
        while (text := (await self.socket.receive()).get("text")) is not None:
            yield text
            await trio.sleep(1 / self.limits.rate)

    async def write(self, frame: Frame) -> None:
        await self.socket.send_text(frame.data)
