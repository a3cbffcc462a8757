"""From a host's name to a stream."""

import ssl

import trio

from ._handshake import closing_on_error, secure
from ._security import check_exposure
from ._transport import TRANSPORT, ip_of


async def open_tcp(host: str, port: int, tls: ssl.SSLContext | None, name: str) -> trio.abc.Stream:
    """Connect, or raise `OSError`. With `tls`, the server's certificate must be for `name`."""
    transport = TRANSPORT.get()
    check_exposure(host, await transport.resolve(host), tls, dialler=True)
    stream = await transport.dial(host, port)
    async with closing_on_error(stream):
        # The dial looked the name up again, and may have had another answer. Nothing is sent yet.
        check_exposure(host, [ip_of(stream.socket.getpeername())], tls, dialler=True)
    # A scope means something only on this machine, so no certificate has one.
    return await secure(stream, tls, name.partition("%")[0])
