"""Authorization of HTTP requests, and the security headers of responses.

The token is sent in a header and never in a cookie, so it is not exposed to CSRF. Without a token,
the credential is a loopback connection from the monitor's own user. A browser makes such
connections for any site, hence the checks of `Host`, `Origin` and `Sec-Fetch-Site`.
"""

import hmac
import ipaddress
import os
import re
import struct
from pathlib import Path
from typing import NamedTuple

from werkzeug import Request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, Unauthorized, UnsupportedMediaType

from streamrare.config.addresses import TOKEN_ENV_VAR, ListenAddress

BASE_CSP = (
    "default-src 'none'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
"""Shared with reports. Trusted Types make the browser refuse to parse any string as markup."""
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        f"{BASE_CSP}; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
SOCKET_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
"""These exist only on Linux."""
SOCKET_TABLE_READ_ATTEMPTS = 3
"""A read may skip a row while other sockets are being closed."""

_TOKEN_HINT = f"set {TOKEN_ENV_VAR} or --token-file, and restart"


class AccessPolicy(NamedTuple):
    """The access rules of one server. Each check raises an HTTPException to deny a request."""

    host: str
    """The IP address that the server is bound to."""
    token: str | None = None

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.host).is_loopback

    def authorize_probe(self, request: Request) -> None:
        """Check a request for the metrics or a health probe, which contain no event values."""
        # DNS rebinding can point a site's name at 127.0.0.1, but `Host` still has that name.
        is_rebound = self.is_loopback and not _is_literal_host(request.headers.get("Host", ""))
        if is_rebound and not self._has_token(request):
            raise Forbidden(f"Host must be localhost or an IP address; otherwise {_TOKEN_HINT}")

    def authorize_api_request(self, request: Request) -> None:
        """Check a request that may read event values or change state."""
        if _is_cross_site(request):
            raise Forbidden("cross-site requests are not allowed")
        if self.token is None:
            if not self.is_loopback:
                raise Forbidden(f"a non-loopback address requires a token; {_TOKEN_HINT}")
            environ = request.environ
            client = ListenAddress(environ["REMOTE_ADDR"], int(environ["REMOTE_PORT"]))
            if is_other_user(client, ListenAddress(self.host, int(environ["SERVER_PORT"]))):
                raise Forbidden(f"other users of this machine require a token; {_TOKEN_HINT}")
        elif not self._has_token(request):
            raise Unauthorized(
                "send the token as `Authorization: Bearer TOKEN`",
                www_authenticate=WWWAuthenticate("bearer"),
            )
        self.authorize_probe(request)
        # A form cannot send this type, and a cross-origin script needs a CORS preflight for it.
        if request.method == "POST" and request.mimetype != "application/json":
            raise UnsupportedMediaType("send `Content-Type: application/json`")

    def _has_token(self, request: Request) -> bool:
        # Not `request.authorization`, which parses a token that contains `=` as parameters.
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if self.token is None or scheme.lower() != "bearer":
            return False
        return hmac.compare_digest(token.strip().encode(), self.token.encode())


def _is_literal_host(host: str) -> bool:
    """Return whether `host` does not depend on DNS, or is empty, which no browser sends."""
    name = re.sub(r":\d*$", "", host).strip("[]").lower()
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name in ("localhost", "")
    return True


def _is_cross_site(request: Request) -> bool:
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    if origin := request.origin:
        return origin.partition("://")[2] != request.headers.get("Host", "")
    return False


def is_other_user(client: ListenAddress, server: ListenAddress) -> bool:
    """Return whether the socket from `client` to `server` is neither this user's nor root's.

    A socket that is not listed counts as another user's. Without SOCKET_TABLES, none does.
    """
    tables = [table for table in SOCKET_TABLES if table.exists()]
    if not tables:
        return False
    endpoint_pairs = zip(_format_endpoints(client), _format_endpoints(server), strict=True)
    endpoints = "|".join(map(" ".join, endpoint_pairs))
    # After the endpoints come four other columns, the user id, a timeout and the inode. A socket
    # that its process has closed has inode 0, and is listed as root's.
    row_pattern = re.compile(rf": (?:{endpoints})(?: +\S+){{4}} +(\d+) +\d+ [1-9]")
    for table in tables * SOCKET_TABLE_READ_ATTEMPTS:
        if match := row_pattern.search(table.read_text()):
            return int(match[1]) not in (0, os.geteuid())
    return True


def _format_endpoints(address: ListenAddress) -> list[str]:
    """Format `address` as in SOCKET_TABLES. An IPv6 socket lists IPv4 in its mapped form."""
    host = ipaddress.ip_address(address.host)
    packed_hosts = [host.packed]
    if isinstance(host, ipaddress.IPv4Address):
        packed_hosts.append(host.ipv6_mapped.packed)
    return [
        "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", packed_host))
        + f":{address.port:04X}"
        for packed_host in packed_hosts
    ]
