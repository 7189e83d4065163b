"""Descriptions of TLS errors, including those that a client library catches and discards."""

import ssl
from typing import Any
from weakref import WeakKeyDictionary

_latest_failures: WeakKeyDictionary[ssl.SSLContext, str] = WeakKeyDictionary()


def describe_tls_error(error: ssl.SSLError) -> str:
    """Return a message for `error` that names the certificate at fault and the setting to check."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"TLS certificate verify failed: {error.verify_message.rstrip('.')}; check that"
            " ca_file holds the issuer of the server's certificate, and that the certificate is"
            " current and names this host"
        )
    reason = getattr(error, "reason", None) or type(error).__name__
    if "CERTIFICATE" in reason or "UNKNOWN_CA" in reason:
        return (
            f"the server requires a TLS client certificate that it trusts ({reason});"
            " check cert_file and key_file"
        )
    return f"the TLS connection failed ({reason}); check that this port uses TLS"


def record_tls_failures(context: ssl.SSLContext) -> None:
    """Make the sockets of `context` record their TLS errors for `get_tls_failure`."""
    context.sslsocket_class = _RecordingSocket


def get_tls_failure(context: ssl.SSLContext | None) -> str | None:
    """Return the description of the latest TLS error on a socket of `context`, if there was one."""
    return None if context is None else _latest_failures.get(context)


class _RecordingSocket(ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        try:
            super().do_handshake(block)
        except ssl.SSLError as error:
            self._record_error(error)
            raise

    def recv(self, buflen: int = 1024, flags: int = 0) -> Any:
        """In TLS 1.3, a server refuses a client certificate after the client's handshake ends."""
        try:
            return super().recv(buflen, flags)
        except ssl.SSLError as error:
            self._record_error(error)
            raise

    def _record_error(self, error: ssl.SSLError) -> None:
        if error.errno == ssl.SSL_ERROR_SSL:  # The others are non-blocking I/O and disconnections.
            _latest_failures[self.context] = describe_tls_error(error)
