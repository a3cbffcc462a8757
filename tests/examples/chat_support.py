"""Chat servers as processes, and clients for them."""

import json
import os
from contextlib import contextmanager
from urllib.parse import urlencode

from example_support import start
from websockets.sync.client import connect

SECRET = {**os.environ, "CHAT_SECRET": "sixteen characters or more"}


@contextmanager
def serve(*arguments):
    with start("chat/server.py", "--port", 0, "--rate", 1e6, *arguments, env=SECRET) as server:
        if "--share" in arguments:
            server.link = int(server.expect(r"rooms on port (\d+)")[1])
        server.port = int(server.expect(r"http://127\.0\.0\.1:(\d+)/")[1])
        yield server


def url(server, name, room="room"):
    return f"ws://127.0.0.1:{server.port}/chat?{urlencode({'room': room, 'name': name})}"


def join(server, name, room="room", **options):
    return connect(url(server, name, room), proxy=None, **options)


def lines_of(frame):
    """A frame's lines as (name, text), where a notice has no name."""
    data = json.loads(frame)
    return [
        (None, " ".join(filter(None, [line["name"], line["text"]])))
        if line["notice"]
        else (line["name"], line["text"])
        for line in (data if isinstance(data, list) else [])
    ]


def hear(client, last):
    """The lines up to the frame that has one with the text `last`."""
    lines = []
    while not any(text == last for _, text in lines):
        lines += lines_of(client.recv(30))
    return lines
