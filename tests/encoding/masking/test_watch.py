"""A whole run leaves no secret in its state, sinks or logs."""

import re

import pytest

from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.encoding.masking.batches import BatchMasker
from streamrare.encoding.masking.key_files import MASK_KEY_ENV_VAR
from streamrare.encoding.masking.masker import MASK_PATTERN, Masker
from streamrare.monitor import Monitor
from tests.encoding.masking.conftest import read_state_bytes
from tests.encoding.masking.samples import (
    CARD,
    collect_secrets,
    find_leaked_secrets,
    generate_payments,
)
from tests.runtime.events import read_json_lines

EVENTS = generate_payments(13_000)
SECRETS = collect_secrets(EVENTS[::100]) | {CARD, "hunter2"}
TRUNCATED_LINE = f'{{"user": "bob", "ref": "{CARD}", "password": "hunter2\n'


@pytest.mark.parametrize("options", [{}, {"group_by": "auth.api_key"}], ids=["one", "groups"])
def test_no_secret_is_stored_sent_or_logged(harness, tmp_path, caplog, options):
    rejects_path = tmp_path / "rejects.jsonl"
    options = options | {"sinks": [{"to": str(rejects_path), "records": "rejects"}]}
    harness.append_events(EVENTS[:20])
    with harness.input.open("a") as file:
        file.write(TRUNCATED_LINE)
    harness.append_events(EVENTS[20:])
    harness.run_until_crash(2000, **options)
    state_after_crash = read_state_bytes(harness)
    harness.run(**options)
    assert b"411111***" in state_after_crash
    assert re.search(r"ref=\d{6}\*\*\*", harness.output.read_text())
    assert (
        read_json_lines(rejects_path)[0]["raw"]
        == '{"user": "bob", "ref": "411111***", "password":"***"'
    )
    all_output = (
        state_after_crash
        + read_state_bytes(harness)
        + harness.output.read_bytes()
        + caplog.text.encode()
    )
    assert not find_leaked_secrets(all_output, SECRETS)


def test_a_run_without_an_environment_key_resumes_with_the_users_key(harness, monkeypatch):
    monkeypatch.delenv(MASK_KEY_ENV_VAR)
    expected = [alert.message for alert in Monitor().update(EVENTS)]
    harness.append_events(EVENTS)
    harness.run_until_crash(4000, min_severity="warning")
    harness.run(min_severity="warning")
    assert [alert["message"] for alert in read_json_lines(harness.output)] == expected != []


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_silence_may_give_the_secret_or_its_mask(harness, is_masked):
    value = (
        Masker({}).mask_value("api_key", "key-of-a-stranger") if is_masked else "key-of-a-stranger"
    )
    harness.append_events(EVENTS)
    silence = {"field": "auth.api_key", "value": value, "reason": "a new app"}
    assert harness.run(min_severity="warning", silences=[silence]).silenced_count == 1


def test_unmasking_a_field_of_a_state_logs_a_warning(harness, caplog):
    harness.append_events(EVENTS[:100])
    harness.run()
    harness.run(fields={"ref": {"mask": False}})
    assert "ref is masked less than before" in caplog.text


def test_a_secret_and_its_mask_select_the_same_group():
    groups, mask = Monitor(group_by="ref"), Masker({}).mask_value("ref", CARD)
    groups.update([{"ref": CARD, "n": 1}, {"ref": mask, "n": 2}, {"ref": CARD, "n": 3}])
    assert MASK_PATTERN.fullmatch(mask)
    assert groups.largest(5) == [(mask, 3)]


def test_masking_a_batch_matches_encoding_masked_events():
    events = [*EVENTS[:50], {"limits": {CARD: "high"}, "note": f"card {CARD}"}]
    masked = BatchMasker(Monitor().settings).mask_batch(BatchEncoder().encode(events)[0])
    reencoded = BatchEncoder().encode(list(masked))[0]
    assert sorted(masked.items.hashes) == sorted(reencoded.items.hashes)
    assert not find_leaked_secrets(repr(masked.items).encode(), SECRETS)
