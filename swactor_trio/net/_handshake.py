"""From a fresh stream to an authenticated one."""

import contextlib
import ssl
from collections.abc import AsyncIterator, Iterator

import trio

from ._errors import AuthenticationError, ProtocolError, UnreachableError
from ._protocol import frames as wire
from ._protocol.connection import NONCE_SIZE, Protocol
from ._shortcut import RECEIVE_SIZE
from ._transport import TRANSPORT

HANDSHAKE_TIME = 10.0

_HUNG_UP = (
    "the other side hung up during the handshake: "
    "it may be leaving, or only one side uses TLS, or a certificate is missing"
)


@contextlib.contextmanager
def handshake_deadline(name: str) -> Iterator[None]:
    with trio.move_on_after(HANDSHAKE_TIME) as scope:
        yield
    if scope.cancelled_caught:
        raise UnreachableError(f"{name} did not shake hands within {HANDSHAKE_TIME:g} seconds")


@contextlib.asynccontextmanager
async def closing_on_error(stream: trio.abc.Stream) -> AsyncIterator[trio.abc.Stream]:
    try:
        yield stream
    except BaseException:
        await trio.aclose_forcefully(stream)
        raise


async def secure(
    stream: trio.abc.Stream, context: ssl.SSLContext | None, server_hostname: str | None
) -> trio.abc.Stream:
    """Put TLS on a stream if there is a `context`: as the server, if there is no name to check."""
    if context is None:
        return stream
    async with closing_on_error(stream):
        plain = TRANSPORT.get().shortcut(stream) or stream
        return trio.SSLStream(
            plain, context, server_hostname=server_hostname, server_side=server_hostname is None
        )


async def shake_hands(
    stream: trio.abc.Stream, secret: bytes, hello: wire.Hello, *, dialler: bool
) -> tuple[Protocol, wire.Hello]:
    """Return the protocol and the peer's `Hello`, or raise one of the connection errors."""
    protocol = Protocol(secret, TRANSPORT.get().nonce(NONCE_SIZE), hello, dialler=dialler)

    async def flush() -> None:
        if output := protocol.take_output():
            await stream.send_all(output)

    try:
        await flush()
        while data := await stream.receive_some(RECEIVE_SIZE):
            try:
                theirs, _ = next(protocol.receive(data), (None, 0))
            except (AuthenticationError, ProtocolError):
                with contextlib.suppress(trio.BrokenResourceError):
                    await flush()  # so that the other side learns the cause too
                raise
            await flush()
            if isinstance(theirs, wire.Hello):
                return protocol, theirs
    except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
            raise AuthenticationError(f"TLS failed: {cause}") from cause
        raise UnreachableError(f"{_HUNG_UP} ({cause})") from cause
    raise UnreachableError(_HUNG_UP)
