import logging
import sqlite3
from contextlib import closing

import lz4.frame
import pytest

from streamrare.encoding.masking.key_files import MASK_KEY_ENV_VAR, MASK_KEY_FILE_ENV_VAR
from tests.encoding.masking.samples import KEY
from tests.runtime.conftest import WatchHarness


@pytest.fixture(autouse=True)
def set_environment_key(monkeypatch, tmp_path):
    monkeypatch.setenv(MASK_KEY_ENV_VAR, KEY)
    monkeypatch.delenv(MASK_KEY_FILE_ENV_VAR, raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))


@pytest.fixture
def harness(tmp_path, caplog):
    caplog.set_level(logging.INFO, "streamrare")
    return WatchHarness(tmp_path)


def read_state_bytes(harness):
    """Return the raw bytes of every state file, and every database blob decompressed."""
    data = b"".join(path.read_bytes() for path in harness.state.iterdir())
    with closing(sqlite3.connect(harness.database)) as database:
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            for (blob,) in database.execute(f"SELECT data FROM {table}"):
                data += lz4.frame.decompress(blob)
    return data
