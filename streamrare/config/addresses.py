"""Parse network addresses and state locations, and read the dashboard's token."""

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from streamrare.common.errors import ConfigError

HOST_PATTERN = r"[\w.-]+|\[[0-9a-fA-F:.]+\]"
MAX_PORT = 65_535
TOKEN_ENV_VAR = "STREAMRARE_TOKEN"
MIN_TOKEN_LENGTH = 16

_ADDRESS_PATTERN = re.compile(
    r"(?:(?:\[(?P<v6>[\da-fA-F]*:[\w:.%]+)\]|(?P<host>[\w.-]*)):)?(?P<port>\d{1,5})", re.ASCII
)
_TOKEN_PATTERN = re.compile(rf"[!-~]{{{MIN_TOKEN_LENGTH},1024}}")


class ListenAddress(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_host_and_port(text: str) -> tuple[str, int] | None:
    """Split `broker:9092` or `[::1]:9092`. Return None if `text` is malformed."""
    match = re.fullmatch(rf"({HOST_PATTERN}):(\d{{1,5}})", text, re.ASCII)
    if not match or not 0 < int(match[2]) <= MAX_PORT:
        return None
    return match[1].strip("[]"), int(match[2])


def parse_listen_address(value: int | str) -> ListenAddress:
    """Parse `[HOST:]PORT`. The default host is loopback, and port 0 selects a free port."""
    match = _ADDRESS_PATTERN.fullmatch(str(value))
    if not match or int(match["port"]) > MAX_PORT:
        raise ConfigError(
            f"listen: {value!r} is not a port (8080) or a host and port (0.0.0.0:8080, [::1]:80)"
        )
    return ListenAddress(match["v6"] or match["host"] or "127.0.0.1", int(match["port"]))


def read_token(token_file: str | None) -> str | None:
    """Return the token in `token_file`, or else in the environment. Errors never quote it."""
    if token_file is None:
        origin, token = TOKEN_ENV_VAR, os.environ.get(TOKEN_ENV_VAR)
        if not token:
            return None
    else:
        origin = f"token_file {token_file}"
        try:
            token = Path(token_file).expanduser().read_text("utf-8-sig", errors="replace")
        except OSError as error:
            raise ConfigError(f"{origin}: {error.strerror}") from None
    if not _TOKEN_PATTERN.fullmatch(token := token.strip()):
        raise ConfigError(
            f"{origin}: a token is {MIN_TOKEN_LENGTH} or more ASCII characters without spaces; "
            "make one with `openssl rand -hex 24`"
        )
    return token


def parse_ray_address(address: str) -> tuple[str, int]:
    """Parse HOST:PORT only: with `local`, `auto` or "", Ray may start or select a cluster."""
    if not (host_and_port := parse_host_and_port(address)):
        raise ConfigError(
            "ray: give the HOST:PORT of a running cluster's head, such as 10.0.0.5:6379, and run"
            " this on one of its nodes"
        )
    return host_and_port


def resolve_state_location(state: str) -> str:
    """Return `state` as a URL or an absolute path, which is the same on every node."""
    if "://" not in state:
        return str(Path(state).expanduser().absolute())
    if urlsplit(state).password:  # The message must not quote the URL.
        raise ConfigError("state: a URL takes no password; give each node its credentials")
    return state
