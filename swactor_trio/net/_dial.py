"""From a host's name to a stream."""

import contextlib
import ssl

import trio

from ._handshake import HANDSHAKE_TIME, secure
from ._security import check_exposure
from ._transport import TRANSPORT


async def open_tcp(host: str, port: int, tls: ssl.SSLContext | None, name: str) -> trio.abc.Stream:
    """Connect, or raise `OSError`. With `tls`, the server's certificate must be for `name`."""
    transport = TRANSPORT.get()
    ips = await transport.resolve(host)
    check_exposure(host, ips, tls, dialler=True)
    for ip in ips[:-1]:
        with contextlib.suppress(OSError), trio.move_on_after(HANDSHAKE_TIME / len(ips)):
            return await secure(await transport.dial(ip, port), tls, name)
    return await secure(await transport.dial(ips[-1], port), tls, name)
