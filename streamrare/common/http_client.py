"""The urllib opener and the error messages for all outgoing HTTP requests."""

import ssl
from urllib import request
from urllib.error import URLError

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def build_http_opener(host: str | None, tls: ssl.SSLContext | None) -> request.OpenerDirector:
    """Return an opener that follows no redirect and raises for no HTTP status.

    It supports HTTPS only with `tls`, and uses the environment's proxy unless `host` is loopback.
    """
    opener = request.OpenerDirector()
    opener.add_handler(request.HTTPHandler())
    if tls is not None:
        opener.add_handler(request.HTTPSHandler(context=tls))
    if host not in LOOPBACK_HOSTS:
        opener.add_handler(request.ProxyHandler())
    return opener


def get_error_cause(error: Exception) -> BaseException | str:
    """Return the reason that urllib wrapped in `error`, or `error` if it is not a URLError."""
    return error.reason if isinstance(error, URLError) else error


def describe_http_error(cause: BaseException | str) -> str:
    """Describe the `cause` of a failed request, without messages that may quote a header."""
    if isinstance(cause, OSError):
        return cause.strerror or str(cause)
    return f"the exchange failed with {type(cause).__name__}"
