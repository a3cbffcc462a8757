"""What the codec's tests share."""

import msgspec
from hypothesis import settings

from swactor_trio.net._codec import Catalog, Translator

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def codecs(ours, theirs):
    ours, theirs = Catalog(ours), Catalog(theirs)
    return Translator(ours, theirs.listing), Translator(theirs, ours.listing)


def arrivals(value, sender, receiver):
    """The value as it arrives by the general path, and by the fast one if that takes it."""
    arrived = [receiver.decode(*sender.encode(value))]
    if type(value) in sender.quick and (wire := sender.quick[type(value)](value)) is not None:
        good, bad = receiver.decode_batch(msgspec.msgpack.encode([wire]))
        assert not bad
        assert sender.encode([value])[0][2:] == sender.encode(value)[0]  # The first is not quick.
        arrived += good
    return arrived


def cross(value, *messages):
    """The value as it arrives between two nodes with these messages, by the path a send takes."""
    return arrivals(value, *codecs(messages, messages[::-1]))[-1]
