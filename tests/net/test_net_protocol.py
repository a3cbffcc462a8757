import hmac
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw, msgpack

from swactor_trio.net import AuthenticationError, ProtocolError
from swactor_trio.net._codec import MAX_ADDRESSES, MAX_MESSAGE
from swactor_trio.net._protocol.connection import Protocol
from swactor_trio.net._protocol.frames import (
    MAX_BATCH,
    MAX_FRAME,
    MAX_HELLO,
    Answer,
    Batch,
    Beat,
    Credit,
    Frame,
    Hello,
    Post,
    pack,
    pack_parts,
    unpack,
)

SECRET = b"s" * 16
HELLO = Hello([("Add", ("n",))], 1024, 1 << 20, 30.0)
FRAMES = [
    Batch(1, Raw(b"\x92\x01\x02")),
    Post(2, 0, [(2, 7)], Raw(b"\xc0")),
    Credit(1, 2, 3),
    Beat(),
]
DIALLER_GREETING = b"swactor\x02" + b"d" * 32
LISTENER_GREETING = b"swactor\x02" + b"l" * 32


def side(dialler, secret=SECRET):
    return Protocol(secret, (b"d" if dialler else b"l") * 32, HELLO, dialler=dialler)


def proof(role):
    return hmac.digest(SECRET, role + DIALLER_GREETING + LISTENER_GREETING, "sha256")


def feed(protocol, data):
    return [frame for frame, _ in protocol.receive(data)]


FROM_DIALLER = DIALLER_GREETING + proof(b"dialler") + pack(HELLO)
FROM_LISTENER = LISTENER_GREETING + proof(b"listener") + pack(HELLO)
TRAFFIC = b"".join(map(pack, FRAMES))


@pytest.mark.parametrize("size", [0, 65_532, 65_533, 1 << 20])
def test_a_frame_in_parts_has_the_same_bytes(size):
    message = Raw(msgpack.encode(bytes(size)))
    for frame in (Post(2, 0, [(2, 7)], message), Answer(3, [], message), *FRAMES):
        assert b"".join(pack_parts(frame)) == pack(frame)


@pytest.mark.parametrize("dialler", [True, False])
@pytest.mark.parametrize("step", [1, 7, 1000])
def test_the_documented_bytes_give_the_same_frames_however_they_are_split(dialler, step):
    ours, theirs = (FROM_DIALLER, FROM_LISTENER) if dialler else (FROM_LISTENER, FROM_DIALLER)
    protocol, data = side(dialler), theirs + TRAFFIC
    frames = [f for at in range(0, len(data), step) for f in feed(protocol, data[at : at + step])]
    assert frames == [HELLO, *FRAMES]
    assert protocol.take_output() == ours


@pytest.mark.parametrize(
    "instead", [pack(HELLO) + TRAFFIC, proof(b"listener"), bytes(32)], ids=["skip", "role", "zeros"]
)
def test_a_listener_refuses_a_dialler_without_proof_and_gives_none_away(instead):
    listener = side(dialler=False)
    with pytest.raises(AuthenticationError):
        feed(listener, DIALLER_GREETING + instead)
    assert listener.take_output() == LISTENER_GREETING + bytes(32)


@pytest.mark.parametrize(
    "instead", [pack(HELLO) + TRAFFIC, proof(b"dialler"), bytes(32)], ids=["skip", "echo", "zeros"]
)
def test_a_dialler_refuses_a_listener_without_proof_and_says_no_hello(instead):
    dialler = side(dialler=True)
    with pytest.raises(AuthenticationError):
        feed(dialler, LISTENER_GREETING + instead)
    assert dialler.take_output() == DIALLER_GREETING + proof(b"dialler")


def test_a_recorded_handshake_is_no_use_against_a_fresh_nonce():
    with pytest.raises(AuthenticationError):
        feed(Protocol(SECRET, b"n" * 32, HELLO, dialler=False), FROM_DIALLER)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"GET / HT", "no node"),
        (b"swactor\x03", "version 3, not 2"),
        (DIALLER_GREETING + proof(b"dialler") + pack(Beat()), "must be Hello"),
        (FROM_DIALLER + pack(HELLO), "must be Hello"),
        (FROM_DIALLER + MAX_FRAME.to_bytes(4), "frame of over"),
        (FROM_DIALLER + b"\0\0\0\2\x91\x63", "malformed"),
        (FROM_DIALLER + pack(Batch(1, Raw(b"\x91" * 200_000 + b"\0"))), "malformed"),
    ],
    ids=range(7),
)
def test_an_error_names_its_cause_and_sticks(data, cause):
    listener = side(dialler=False)
    for chunk in (data, TRAFFIC):
        with pytest.raises(ProtocolError, match=cause):
            feed(listener, chunk)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.integers(0, len(TRAFFIC)), st.integers(0, 3), st.binary(max_size=4))
def test_damaged_traffic_gives_frames_or_a_protocol_error(at, cut, noise):
    try:
        frames = feed(
            side(dialler=False), FROM_DIALLER + TRAFFIC[:at] + noise + TRAFFIC[at + cut :]
        )
    except ProtocolError:
        return
    assert frames[0] == HELLO
    assert all(isinstance(frame, Frame) for frame in frames)


def test_a_hello_past_its_limit_is_refused_by_its_length():
    with pytest.raises(ProtocolError, match="frame of over 4 MiB"):
        feed(side(dialler=False), DIALLER_GREETING + proof(b"dialler") + MAX_HELLO.to_bytes(4))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Post(1, None, [(0, 1)] * (MAX_ADDRESSES + 1), Raw(b"\1")), "length"),
        (lambda: Answer(1, [(0, 1)] * (MAX_ADDRESSES + 1), Raw(b"\1")), "length"),
        (lambda: Batch(1, Raw(msgpack.encode([[-1]] * (MAX_BATCH + 1)))), "batch of over"),
        (lambda: Batch(1, Raw(msgpack.encode([[-1]] * 100_000))), "batch of over"),
        (lambda: Answer(1, [], Raw(msgpack.encode(bytes(MAX_MESSAGE)))), "message of over"),
    ],
    ids=range(5),
)
def test_a_frame_past_a_limit_is_refused_before_anything_is_built(make, cause):
    data = pack(make())
    tracemalloc.start()
    try:
        with pytest.raises(ProtocolError, match=cause):
            unpack(data)
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.tuples(st.integers(1, 700_000), st.booleans()), min_size=1, max_size=6))
def test_large_frames_arrive_whole_whether_they_are_fed_or_read_in_place(steps):
    large = Answer(3, [], Raw(msgpack.encode(bytes(range(256)) * 2500)))
    sent = [large, *FRAMES, large, large, Beat()]
    protocol, rest = side(dialler=False), b"".join(map(pack, sent))
    frames = feed(protocol, FROM_DIALLER)
    while rest:
        for size, in_place in (*steps, (50_000, False)):
            if in_place and protocol.room is not None:
                size = min(size, len(protocol.room), len(rest))
                protocol.room[:size] = rest[:size]
                protocol.filled(size)
                frames += feed(protocol, b"")
            else:
                frames += feed(protocol, rest[:size])
            rest = rest[size:]
    assert frames == [HELLO, *sent]
