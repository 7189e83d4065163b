"""Saves the dashboard as one self-contained HTML file, with the API's responses embedded."""

import logging
import os
import re
import secrets
import tempfile
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import IO, Any

import msgspec

from streamrare.common.errors import ConfigError, LimitError, StreamrareError
from streamrare.web import queries as q
from streamrare.web.assets import CONTENT_TYPES, load_assets
from streamrare.web.auth import BASE_CSP

log = logging.getLogger(__name__)

type QueryFunction = Callable[[q.ApiQuery], Any]

MAX_REPORT_GROUPS = 20

_ASSET_LINKS_PATTERN = re.compile(r"<!-- assets -->.*<!-- /assets -->", re.DOTALL)


def check_report_path(location: str) -> Path:
    """Return the path for `location`, or raise ConfigError before the run if it is unwritable."""
    path = Path(location).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):  # This also protects the input file.
        raise ConfigError(f"report {location}: expected a file name that ends in .html")
    try:
        if path.exists() and not path.is_file():
            raise ConfigError(f"report {location}: it is not a file; choose another path")
        with _open_temporary_file(path):
            return path
    except OSError as error:
        raise ConfigError(f"report {location}: {error.strerror}; choose another path") from None


def save_report(run_query: QueryFunction, path: Path) -> None:
    """Atomically replace `path` with the report, or raise StreamrareError."""
    log.info("building the report; the rule search takes a few seconds per model")
    html = _render_html(_collect_responses(run_query))
    try:
        with _open_temporary_file(path) as file:
            file.write(html.encode())
            file.flush()
            os.fsync(file.fileno())
            Path(file.name).replace(path)
    except OSError as error:
        raise StreamrareError(f"report {path}: {error.strerror}; it was not saved") from None
    log.info("saved the report as %s", path)


@contextmanager
def _open_temporary_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a file in the directory of `path` that only its owner can read."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".report-", delete=False) as file:
        try:
            yield file
        finally:
            Path(file.name).unlink(missing_ok=True)


def _collect_responses(run_query: QueryFunction) -> list[tuple[str, str | None, Any]]:
    """Return `(API path, group, response)` for every read query."""
    groups_query = q.GroupsQuery(MAX_REPORT_GROUPS)
    groups = [group.name for group in run_query(groups_query).largest]
    overrides = {"alerts": q.AlertsQuery(limit=10_000), "groups": groups_query}
    responses: list[tuple[str, str | None, Any]] = []
    for path, query_type in q.READ_QUERIES_BY_PATH.items():
        if not issubclass(query_type, q.ModelQuery):
            responses.append((path, None, run_query(overrides.get(path) or query_type())))
            continue
        for group in groups or [None]:
            with suppress(q.NotFoundError, LimitError):  # No group yet, or too large a border.
                responses.append((path, group, run_query(query_type(group))))
    return responses


def _render_html(responses: object) -> str:
    """Return index.html with its assets and `responses` inlined."""
    assets = load_assets()
    index_html = assets["index.html"].decode()
    # A data: URL cannot resolve relative imports, so they become bare names in an import map.
    modules = {
        name: _to_data_url(name, content.replace(b'from "./', b'from "'))
        for name, content in assets.items()
        if name.endswith(".js")
    }
    stylesheets = re.findall(r'"static/(\S+\.css)"', index_html)
    nonce = secrets.token_urlsafe()
    policy = f"{BASE_CSP}; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'"
    head = f"""<meta http-equiv="Content-Security-Policy" content="{policy}">
<link rel="icon" href="{_to_data_url("icon.svg", assets["icon.svg"])}">
<style nonce="{nonce}">{"".join(assets[name].decode() for name in stylesheets)}</style>
<script type="application/json" id="responses">{_to_script_json(responses)}</script>
<script type="importmap" nonce="{nonce}">{_to_script_json({"imports": modules})}</script>
<script type="module" nonce="{nonce}">import "main.js";</script>"""
    return _ASSET_LINKS_PATTERN.sub(lambda _: head, index_html)


def _to_data_url(name: str, content: bytes) -> str:
    media_type = CONTENT_TYPES[PurePath(name).suffix].replace(" ", "")
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def _to_script_json(value: object) -> str:
    """Encode `value` with `<` escaped, so that it cannot close the script or open a comment."""
    return msgspec.json.encode(value).decode().replace("<", "\\u003c")
