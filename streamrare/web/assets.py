"""The dashboard's static files. They contain no event data, and require no authorization."""

from functools import cache
from importlib.resources import files
from pathlib import PurePath

CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}


@cache
def load_assets() -> dict[str, bytes]:
    """Return the content of every asset by name, so that no request path reaches the disk."""
    directory = files("streamrare.web") / "static"
    return {
        file.name: file.read_bytes()
        for file in sorted(directory.iterdir(), key=lambda file: file.name)
        if PurePath(file.name).suffix in CONTENT_TYPES
    }
