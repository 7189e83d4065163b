"""Schema Registry connection settings."""

import re
import ssl
from base64 import b64encode

from streamrare.common.errors import ConfigError
from streamrare.config.addresses import HOST_PATTERN
from streamrare.config.secrets import create_tls_context, read_secret
from streamrare.config.types import StrictStruct

_TABLE_NAME = "kafka.registry"
_URL_PATTERN = re.compile(rf"https?://({HOST_PATTERN})(:\d{{1,5}})?(/[\w./%:~-]*)?", re.ASCII)


class SchemaRegistrySettings(StrictStruct, frozen=True, kw_only=True):
    """The `[kafka.registry]` table. It contains no secrets, so it is safe to log."""

    url: str
    username: str | None = None
    password_env: str | None = None
    password_file: str | None = None
    token_env: str | None = None
    token_file: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    def __post_init__(self) -> None:
        if not _URL_PATTERN.fullmatch(self.url):  # Not quoted: it may contain a password.
            raise ConfigError("url must be http(s)://HOST[:PORT][/PATH], with no login or query")
        password = (self.password_env, self.password_file)
        if sum(map(bool, (*password, self.token_env, self.token_file))) > 1:
            raise ConfigError("give only one of password_env, password_file, token_env, token_file")
        if bool(self.username) != any(password):
            raise ConfigError("a login needs username, and password_env or password_file")
        if self.key_file and not self.cert_file:
            raise ConfigError("a client key needs its cert_file")
        if (self.ca_file or self.cert_file) and not self.url.startswith("https"):
            raise ConfigError("ca_file and cert_file need a url that starts with https")

    def build_auth_headers(self) -> dict[str, str]:
        """Return the Authorization header, if any. Each call rereads the secret, for rotation."""
        if self.username:
            password = read_secret(f"{_TABLE_NAME}.password", self.password_env, self.password_file)
            credentials = f"{self.username}:{password}".encode(errors="surrogateescape")
            return {"Authorization": f"Basic {b64encode(credentials).decode()}"}
        token = read_secret(f"{_TABLE_NAME}.token", self.token_env, self.token_file).strip()
        return {"Authorization": f"Bearer {token}"} if token else {}

    def create_tls_context(self) -> ssl.SSLContext:
        """Return a client context with the configured CA and certificate."""
        return create_tls_context(_TABLE_NAME, self.ca_file, self.cert_file, self.key_file)
