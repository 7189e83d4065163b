"""The first row of a CSV file becomes field names, which must not hold a secret."""

import sqlite3
from contextlib import closing

import pytest

from streamrare import InputError
from streamrare.common.records import Batch
from streamrare.config.settings import Settings
from streamrare.storage.disk_store import DiskStore
from streamrare.storage.store import RunPosition
from tests.encoding.masking.conftest import read_state_bytes
from tests.encoding.masking.samples import CARD, JWT, find_leaked_secrets

OTHER_CARD = "5555555555554444"


@pytest.mark.parametrize(
    "content",
    [
        f"{CARD},12.5\n{OTHER_CARD},7\n",
        f"bob,{JWT}\nann,{JWT}x\n",
        f"bob,4111 1111 1111 1111,\nann,{OTHER_CARD},x\n",
        f"{CARD},{CARD}\n",
        f"{CARD}\n{OTHER_CARD}\n",
    ],
)
def test_a_first_row_with_secrets_is_rejected_as_a_header(harness, tmp_path, content):
    (path := tmp_path / "a.csv").write_text(content)
    with pytest.raises(InputError, match="line 1: this is data, not a header") as error:
        harness.run(path)
    assert not find_leaked_secrets(
        str(error.value).encode() + read_state_bytes(harness), [CARD, JWT]
    )


def test_a_secret_in_a_column_name_is_redacted(harness, tmp_path, caplog):
    (path := tmp_path / "a.csv").write_text(f"day,card {CARD},card {CARD}\nMonday,1,2\n")
    assert harness.run(path).summary.events == 1
    assert "repeats the name card 411111***" in caplog.text
    assert not find_leaked_secrets(caplog.text.encode() + read_state_bytes(harness), [CARD])


def test_column_names_in_a_saved_cursor_are_masked_on_load(harness):
    with closing(DiskStore(harness.state)) as store:
        store.load(Settings(), sinks=[])
        store.commit(
            Batch(()), False, (), RunPosition(cursor={"layout": {"names": [CARD, "12.5"]}})
        )
    with closing(sqlite3.connect(harness.database, autocommit=True)) as database:
        database.execute("DELETE FROM facts WHERE name = 'masking'")  # As in format 3.
    with closing(DiskStore(harness.state)) as store:
        store.load(Settings(), sinks=[])
        assert store.position.cursor["layout"]["names"][0].startswith("411111***")
    assert not find_leaked_secrets(read_state_bytes(harness), [CARD])
