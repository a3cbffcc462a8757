"""The receiver keeps each limit itself, and agrees with the sender on where it lies."""

import subprocess
import sys

import msgspec
import numpy as np
import pytest
from codec_support import seeded
from hypothesis import given
from hypothesis import strategies as st
from test_net_codec import RECEIVER, SENDER, Derived, values

from swactor_trio.net import MessageError
from swactor_trio.net._codec import limits

CAPPED = """
import resource, sys
from swactor_trio.net import MessageError
from swactor_trio.net._codec import Catalog

def array(item, times, tag=b"\\xff"):
    return b"\\xdd" + (times + len(tag)).to_bytes(4) + tag + item * times

codec, data = Catalog([]).own, {data}
with open("/proc/self/statm") as sizes:
    cap = int(sizes.read().split()[0]) * resource.getpagesize() + (100 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
if {batch}:
    good, [(_, error)] = codec.decode_batch(data)
    print(good, error)
else:
    try:
        codec.decode(data)
    except MessageError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
@pytest.mark.parametrize(
    ("data", "batch", "cause"),
    [
        (r"array(b'\x91\xff', 17 << 19)", False, "over 4,194,304 containers"),
        (r"array(b'\xc0', 17 << 20)", False, "over 16,777,216 values"),
        (r"array(b'\x80', 15 << 20)", False, "neither a scalar nor a tagged array"),
        (r"b'\xc6' + (129 << 20).to_bytes(4) + bytes(129 << 20)", False, "larger than 128 MiB"),
        (r"array(array(b'\xc0', 1 << 20), 17, b'')", True, "over 16,777,216 values"),
        (r"array(b'\x80', 3 << 20, b'')", True, "over 65,536 messages"),
    ],
)
def test_what_is_past_a_limit_is_refused_before_it_is_built(data, batch, cause):
    program = CAPPED.format(data=data, batch=batch)
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert cause in result.stdout, result.stdout + result.stderr


def test_the_receiver_limits_depth_and_addresses():
    with pytest.raises(MessageError, match="nests deeper"):
        RECEIVER.decode(b"\x92\xff" * (limits.MAX_DEPTH + 1) + b"\x00")
    with pytest.raises(MessageError, match="over 1,048,576 addresses"):
        RECEIVER.decode(b"\x00", [None] * (limits.MAX_ADDRESSES + 1))


def tally(wire):
    if type(wire) is not list:
        return 0, 0
    inner = [tally(item) for item in wire]
    return 1 + sum(c for c, _ in inner), len(wire) - 1 + sum(v for _, v in inner)


@seeded
@given(values | st.sampled_from([Derived(1), np.eye(2), np.int8(1), ValueError(1, [2])]))
def test_both_sides_draw_the_line_at_the_same_count(value):
    sent = [value, [], "x" * 40, bytes(300), bytes(1 << 16), [0.5] * 20]
    data, _ = SENDER.encode(sent)
    containers, count = tally(msgspec.msgpack.decode(data))
    with pytest.MonkeyPatch.context() as patch:
        for fewer_containers, fewer_values, cause in (1, 0, "containers"), (0, 1, "values"):
            patch.setattr(limits, "MAX_CONTAINERS", containers - fewer_containers)
            patch.setattr(limits, "MAX_VALUES", count - fewer_values)
            with pytest.raises(MessageError, match=cause):
                SENDER.encode(sent)
            with pytest.raises(MessageError, match=cause):
                RECEIVER.decode(data)
        patch.setattr(limits, "MAX_VALUES", count)
        assert len(RECEIVER.decode(SENDER.encode(sent)[0])) == len(sent)
