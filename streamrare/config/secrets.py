"""Load the secrets and TLS certificates that settings reference."""

import os
import ssl
from pathlib import Path

from streamrare.common.errors import ConfigError


class _RedactedStr(str):
    """A string whose `repr` hides its value from logs and tracebacks."""

    def __repr__(self) -> str:
        return "<secret>"


def read_secret(name: str, variable: str | None, path: str | None) -> str:
    """Return the secret in the environment `variable` or the file `path`; "" if neither is set.

    Raises ConfigError, which names the setting `{name}_env` or `{name}_file`.
    """
    if variable:
        if not os.environ.get(variable):
            raise ConfigError(f"{name}_env: the variable that it names is not set")
        return _RedactedStr(os.environ[variable])
    if path:
        try:
            return _RedactedStr(Path(path).read_text(encoding="utf-8").rstrip("\r\n"))
        except OSError as error:
            raise ConfigError(f"{name}_file {path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ConfigError(f"{name}_file {path}: not UTF-8 text") from None
    return ""


def create_tls_context(
    table: str, ca_file: str | None, cert_file: str | None, key_file: str | None, password: str = ""
) -> ssl.SSLContext:
    """Return a verifying client context, or raise ConfigError that names the config `table`."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise ConfigError(f"{table}: ca_file {ca_file}: {error.strerror}") from None
    # The strict flag refuses a CA without the key usage extension, as `openssl req -x509` makes
    # one. The chain, the validity period and the host name are still verified.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if cert_file:
        try:
            # An empty password, unlike None, keeps OpenSSL from prompting on the terminal.
            context.load_cert_chain(cert_file, key_file, password)
        except OSError as error:
            raise ConfigError(
                f"{table}: cert_file {cert_file}: {error.strerror}; "
                "check that it and key_file are PEM files, and the key's password"
            ) from None
    return context
