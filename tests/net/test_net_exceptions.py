"""One `except` serves a local and a remote actor."""

import builtins
import copy
import errno
import io
import pickle
from dataclasses import dataclass, make_dataclass

import attrs
import pytest
from codec_support import codecs, cross
from net_support import a_node, join, serve

from swactor_core import Actor, Address, AskFailedError
from swactor_trio.net import MessageError, RemoteError
from swactor_trio.net._codec import Catalog, Codec


class Declined(LookupError):
    def __init__(self, code, *, text):
        super().__init__(f"declined with {code}")
        self.code, self.text = code, text


@dataclass(frozen=True)
class Overdrawn(Exception):
    missing: int


@attrs.define
class Slotted(Exception):
    n: int


def fail(error, ours=(), theirs=None):
    sender, receiver = codecs(ours, ours if theirs is None else theirs)
    return receiver.decode_error(sender.encode_error(error))


async def test_a_refused_ask_is_caught_by_the_errors_own_class():
    class Refuser(Actor):
        def handle(self, ctx, msg):
            ctx.fail(msg[1], ValueError("no", 3) if msg[0] else Declined(51, text="funds"))

    async with a_node(messages=[Declined]) as server, a_node(messages=[Declined]) as client:
        serve(server, Refuser)
        remote = await (await join(client, server)).lookup("servant")
        with pytest.raises(ValueError, match="no") as built_in:
            await client.runtime.ask(remote, lambda reply: (True, reply))
        with pytest.raises(Declined) as listed:
            await client.runtime.ask(remote, lambda reply: (False, reply))
    assert (built_in.value.args, built_in.value.type_name) == (("no", 3), "ValueError")
    assert (listed.value.code, listed.value.text) == (51, "funds")
    assert str(listed.value) == "Declined: declined with 51"


def test_every_built_in_class_arrives_as_itself_and_a_remote_error():
    special = {
        UnicodeDecodeError: ("ascii", b"\xff", 0, 1, "why"),
        UnicodeEncodeError: ("ascii", "é", 0, 1, "why"),
        UnicodeTranslateError: ("é", 0, 1, "why"),
    }
    classes = [c for c in vars(builtins).values() if type(c) is type and issubclass(c, Exception)]
    for cls in {*classes, AskFailedError, MessageError} - {ExceptionGroup}:
        sent = cls(*special.get(cls, ("why",)))
        for arrived in fail(sent), cross(sent):
            assert issubclass(type(arrived), cls)
            assert isinstance(arrived, RemoteError)
            assert (arrived.args, arrived.type_name) == (sent.args, cls.__name__)


@pytest.mark.parametrize(
    ("sent", "names"),
    [
        (OSError(errno.ENOENT, "gone", "a", None, "b"), "errno strerror filename filename2"),
        (BlockingIOError(errno.EAGAIN, "later", 7), "errno characters_written"),
        (UnicodeDecodeError("ascii", b"\xff", 0, 1, "why"), "encoding object start end reason"),
        (SyntaxError("bad", ("a.py", 1, 2, "x y")), "msg filename lineno offset text"),
        (ImportError("none", name="m", path="p"), "name path"),
        (StopIteration(3), "value"),
        (Overdrawn(5), "missing args"),
        (Slotted(5), "n args"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_attributes_arrive_and_survive_a_relay_a_copy_and_a_pickle(sent, names):
    listed = [Overdrawn, Slotted]
    arrived = fail(sent, listed)
    again = fail(arrived, listed), copy.copy(arrived), pickle.loads(pickle.dumps(arrived))
    for each in arrived, *again:
        assert (isinstance(each, type(sent)), str(each)) == (True, str(arrived))
        assert [getattr(each, n) for n in names.split()] == [
            getattr(sent, n) for n in names.split()
        ]


def test_a_dataclass_that_is_an_exception_is_a_message_like_any_other():
    arrived = cross(Overdrawn(5), Overdrawn)
    assert (arrived, isinstance(arrived, RemoteError)) == (Overdrawn(5), True)


@pytest.mark.parametrize("listed_by_sender", [[], [Declined]])
def test_a_class_that_either_side_does_not_list_arrives_as_its_known_bases(listed_by_sender):
    arrived = fail(Declined(51, text="funds"), listed_by_sender, [])
    assert (isinstance(arrived, LookupError), isinstance(arrived, Declined)) == (True, False)
    assert (arrived.type_name, hasattr(arrived, "code")) == ("Declined", bool(listed_by_sender))
    both = fail(io.UnsupportedOperation("no"))
    assert (isinstance(both, OSError), isinstance(both, ValueError)) == (True, True)


def test_what_would_end_a_program_arrives_as_a_plain_remote_error():
    assert {type(fail(error)) for error in (SystemExit(1), KeyboardInterrupt())} == {RemoteError}


def test_a_group_can_be_caught_by_its_members():
    caught = []
    try:
        raise fail(ExceptionGroup("both", [KeyError("k"), ExceptionGroup("in", [Overdrawn(1)])]))
    except* KeyError as group:
        caught += group.exceptions
    except* RemoteError as group:
        caught += group.exceptions[0].exceptions
    assert [error.type_name for error in caught] == ["KeyError", "Overdrawn"]


def test_whatever_cannot_cross_becomes_text():
    class Unprintable:
        def __repr__(self):
            raise RuntimeError

    sent = ValueError(1, range(3), Unprintable())
    sent.itself, sent.twice, sent.fine = sent, [sent, sent], {"a": 1}
    arrived = fail(sent)
    assert (arrived.args[:2], arrived.fine) == ((1, "range(0, 3)"), {"a": 1})
    assert {type(arrived.args[2]), type(arrived.itself), type(arrived.twice)} == {str}


def test_a_part_that_is_too_large_or_that_the_receiver_refuses_becomes_text():
    codec = Catalog([]).own
    arrived = codec.decode_error(codec.encode_error(ValueError("a", bytes(1 << 17)), 1 << 16))
    assert (arrived.args[0], type(arrived.args[1])) == ("a", str)
    old, new = (make_dataclass("Part", [("n", hint)]) for hint in (int, str))
    assert "Part.n is annotated str" in fail(ValueError(old(1)), [old], [new]).args[0]


def test_an_address_in_an_exception_crosses_only_where_it_is_whole():
    address = Address.__new__(Address)
    sent = ValueError([address, object()], address)
    data, addresses = Catalog([]).own.encode(sent)
    assert len(addresses) == 1
    assert Catalog([]).own.decode(data, addresses).args[1] is address
    assert type(fail(sent).args[1]) is str


def test_notes_and_the_traceback_arrive_once_however_often_it_is_passed_on():
    with pytest.raises(ValueError, match="why") as raised:
        raise ValueError("why")
    raised.value.add_note("mine")
    mine, trace = fail(fail(raised.value)).__notes__
    assert (mine, __file__ in trace) == ("mine", True)


def test_a_class_that_an_annotation_names_needs_no_listing_and_sees_no_subclass():
    class Registered(Exception):
        def __init_subclass__(cls, *, code):
            raise AssertionError

    holder = make_dataclass("Failed", [("error", Registered | KeyError)])
    assert isinstance(cross(holder(Registered()), holder).error, Registered)
    assert isinstance(cross(holder(KeyError()), holder).error, KeyError)


def test_a_codec_decides_alone_how_its_exception_arrives():
    codec = Codec(Declined, lambda error: error.code, lambda code: Declined(code, text="made"))
    arrived = fail(Declined(51, text="funds"), [codec])
    assert (type(arrived), arrived.code, arrived.text) == (Declined, 51, "made")
