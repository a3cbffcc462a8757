"""The fast path for a message of plain fields and a last `Reply` keeps every check."""

from dataclasses import dataclass
from typing import NamedTuple

import attrs
import msgspec
import pytest
from codec_support import codecs, seeded
from hypothesis import given
from hypothesis import strategies as st

from swactor_core import Address, Reply
from swactor_core.lowlevel import ReplyRoute, Route
from swactor_trio.net import MessageError


@dataclass(frozen=True)
class Plain:
    what: int | str
    reply_to: Reply[int]


@attrs.frozen
class Slotted:
    what: int | str
    reply_to: Reply


class Struct(msgspec.Struct):
    what: int | str
    reply_to: Reply[int]


class Row(NamedTuple):
    what: int | str
    reply_to: Reply[int]


class Nowhere(ReplyRoute):
    waiting = ()


CLASSES = [Plain, Slotted, Struct, Row]
SENDER, RECEIVER = codecs(CLASSES, CLASSES[::-1])
REPLY, OTHER, ADDRESS = Reply(Nowhere()), Reply(Nowhere()), Address(Route())


@seeded
@given(st.sampled_from(CLASSES), st.integers() | st.text())
def test_a_question_has_the_same_bytes_alone_and_inside_another_message(cls, what):
    data, addresses = SENDER.encode(cls(what, REPLY))
    assert (data, addresses) == (SENDER.encode([cls(what, REPLY)])[0][2:], [REPLY])
    arrived = RECEIVER.decode(data, addresses)
    assert (type(arrived), arrived.what) == (cls, what)
    assert arrived.reply_to is REPLY


def test_questions_in_one_message_keep_their_own_replies_and_attributes():
    first, second = RECEIVER.decode(*SENDER.encode([Plain(1, REPLY), Plain(2, OTHER)]))
    assert first.reply_to is REPLY
    assert second.reply_to is OTHER
    object.__setattr__(first, "extra", 3)
    assert RECEIVER.decode(*SENDER.encode(first)).extra == 3


@pytest.mark.parametrize("cls", CLASSES)
def test_both_sides_check_the_fields_of_a_question(cls):
    for wrong in cls(0.5, REPLY), cls(1, None), cls(1, ADDRESS):
        with pytest.raises(MessageError, match="is annotated"):
            SENDER.encode(wrong)
    data, _ = SENDER.encode(cls(1, REPLY))
    with pytest.raises(MessageError, match="is annotated"):
        RECEIVER.decode(data, [ADDRESS])
    good, bad = RECEIVER.decode_batch(b"\x91" + data)  # A batch carries no addresses.
    assert (good, len(bad)) == ([], 1)
