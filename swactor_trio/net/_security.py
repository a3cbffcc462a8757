"""The rules that keep a node safe by default."""

import ipaddress
import ssl

MIN_SECRET = 16


def check_secret(secret: bytes | str | None) -> bytes | None:
    if isinstance(secret, str):
        secret = secret.encode()
    if not isinstance(secret, bytes | None):
        raise TypeError(f"secret must be bytes or str, not {type(secret).__name__}")
    if secret is not None and len(secret) < MIN_SECRET:
        raise ValueError(f"secret must be at least {MIN_SECRET} bytes: use secrets.token_hex()")
    return secret


def check_exposure(host: str, ips: list[str], tls: ssl.SSLContext | None, *, dialler: bool) -> None:
    """Raise `ValueError` unless these resolved addresses are loopback, or TLS protects them."""
    if not isinstance(tls, ssl.SSLContext | None):
        raise TypeError(f"ssl_context must be an ssl.SSLContext, not {tls!r}")
    if tls is not None and tls.protocol == _ONLY_FOR[not dialler]:
        purpose = "SERVER_AUTH" if dialler else "CLIENT_AUTH"
        raise ValueError(
            "this ssl_context is for the other side: "
            f"use ssl.create_default_context(ssl.Purpose.{purpose})"
        )
    for ip in ips:
        address = ipaddress.ip_address(ip)
        if (getattr(address, "ipv4_mapped", None) or address).is_loopback:
            continue
        if tls is None:
            raise ValueError(f"{host} ({ip}) is not loopback, so it needs TLS: pass ssl_context=")
        if dialler and not (tls.verify_mode == ssl.CERT_REQUIRED and tls.check_hostname):
            raise ValueError(
                f"{host} ({ip}) is not loopback, so ssl_context must verify the server and its name"
            )


_ONLY_FOR = {True: ssl.PROTOCOL_TLS_CLIENT, False: ssl.PROTOCOL_TLS_SERVER}
