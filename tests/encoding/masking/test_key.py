"""Sources of the masking key, and the errors and warnings when it changes."""

import pytest

from streamrare import ConfigError, Monitor
from streamrare.encoding.masking.key import compute_check_value, derive_secret, use_key
from streamrare.encoding.masking.key_files import MASK_KEY_ENV_VAR, MASK_KEY_FILE_ENV_VAR
from streamrare.encoding.masking.masker import Masker
from streamrare.encoding.masking.state_key import StateMaskingKey
from tests.encoding.masking.samples import CARD, KEY

OTHER_KEY = "some other key, long enough"


def mask_card():
    return Masker({}).mask_value("ref", CARD)


def mask_card_with_state(state):
    with use_key(StateMaskingKey(state)):
        return mask_card()


@pytest.fixture
def state(tmp_path):
    (tmp_path / "state").mkdir()
    return tmp_path / "state"


def test_a_key_is_the_same_from_a_file_and_is_stored_nowhere(monkeypatch, tmp_path, state):
    expected = mask_card_with_state(state)
    monitor = Monitor()
    monitor.update([{"ref": CARD}])
    state_bytes = b"".join(path.read_bytes() for path in state.iterdir())
    assert KEY.encode() not in monitor.snapshot() + state_bytes
    (tmp_path / "key").write_text(f"{KEY}\n")
    monkeypatch.delenv(MASK_KEY_ENV_VAR)
    monkeypatch.setenv(MASK_KEY_FILE_ENV_VAR, str(tmp_path / "key"))
    assert mask_card() == expected


def test_private_user_key_is_created_at_the_first_secret(monkeypatch, tmp_path):
    monkeypatch.delenv(MASK_KEY_ENV_VAR)
    monitor = Monitor()
    monitor.update([{"shop": "a"}])
    monitor.snapshot()
    assert not (tmp_path / "home").exists()
    first = mask_card()
    assert mask_card() == first
    assert (tmp_path / "home/streamrare/mask.key").stat().st_mode & 0o077 == 0
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another"))
    assert mask_card() != first


def set_home(monkeypatch, directory):
    monkeypatch.delenv(MASK_KEY_ENV_VAR, raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(directory))
    return directory / "streamrare" / "mask.key"


def write_format_3_key(state, monkeypatch):
    """Store KEY in plaintext, as format 3 does, and return the mask that it gives."""
    (state / "mask.key").write_text(KEY)
    (state / "mask.check").write_text(compute_check_value(derive_secret(KEY.encode())))
    monkeypatch.setenv(MASK_KEY_ENV_VAR, KEY)
    return mask_card()


def contains_key(state, key):
    data = b"".join(path.read_bytes() for path in state.iterdir())
    return key in data or derive_secret(key) in data


def test_a_moved_state_needs_the_key_file_of_its_machine(monkeypatch, tmp_path, state):
    key_file = set_home(monkeypatch, tmp_path / "first")
    expected = mask_card_with_state(state)
    assert mask_card() == expected
    assert not contains_key(state, key_file.read_bytes())
    set_home(monkeypatch, tmp_path / "second")
    with pytest.raises(ConfigError, match="a key that is missing"):
        mask_card_with_state(state)
    monkeypatch.setenv(MASK_KEY_FILE_ENV_VAR, str(key_file))
    assert mask_card_with_state(state) == expected


@pytest.mark.parametrize("home", ["file/home", "state/home"], ids=["unwritable", "in the state"])
def test_a_state_with_no_separate_key_stops_at_a_secret(monkeypatch, tmp_path, state, home, caplog):
    (tmp_path / "file").touch()
    set_home(monkeypatch, tmp_path / home)
    with use_key(StateMaskingKey(state)):
        assert f"set {MASK_KEY_ENV_VAR}" in caplog.text
        assert Masker({}).mask_value("shop", "north") == "north"
        with pytest.raises(
            ConfigError, match=f"no writable home directory.*set {MASK_KEY_ENV_VAR}"
        ):
            mask_card()
    assert list(state.iterdir()) == []


def test_a_key_file_inside_the_state_is_rejected(monkeypatch, state):
    write_format_3_key(state, monkeypatch)
    monkeypatch.delenv(MASK_KEY_ENV_VAR)
    monkeypatch.setenv(MASK_KEY_FILE_ENV_VAR, str(state / "mask.key"))
    with pytest.raises(ConfigError, match="inside the state"):
        mask_card_with_state(state)
    assert (state / "mask.key").read_text() == KEY


def test_a_plaintext_copy_of_the_users_key_is_removed(monkeypatch, tmp_path, state):
    expected = write_format_3_key(state, monkeypatch)
    key_file = set_home(monkeypatch, tmp_path / "home")
    key_file.parent.mkdir(parents=True)
    key_file.write_text(KEY)
    assert mask_card_with_state(state) == mask_card_with_state(state) == expected
    assert [path.name for path in state.iterdir()] == ["mask.check"]


def test_a_plaintext_key_is_wrapped_with_a_new_environment_key(monkeypatch, state, caplog):
    expected = write_format_3_key(state, monkeypatch)
    monkeypatch.setenv(MASK_KEY_ENV_VAR, OTHER_KEY)
    assert mask_card_with_state(state) == mask_card_with_state(state) == expected != mask_card()
    assert not contains_key(state, KEY.encode())
    assert "keeps the masks of its earlier key" in caplog.text
    monkeypatch.setenv(MASK_KEY_ENV_VAR, "a third key, long enough")
    with pytest.raises(ConfigError, match="differs from the given key"):
        mask_card_with_state(state)


def test_plaintext_key_is_retained_until_the_user_key_persists_across_runs(
    monkeypatch, tmp_path, state
):
    expected = write_format_3_key(state, monkeypatch)
    (tmp_path / "file").touch()
    for home in "file/unwritable", "container 1", "container 2":
        set_home(monkeypatch, tmp_path / home)
        assert mask_card_with_state(state) == expected
        assert (state / "mask.key").exists()
    assert mask_card_with_state(state) == mask_card_with_state(state) == expected
    assert not contains_key(state, KEY.encode())


def test_the_users_key_file_is_never_removed(monkeypatch, tmp_path):
    state = tmp_path / "home" / "streamrare"
    state.mkdir(parents=True)
    expected = write_format_3_key(state, monkeypatch)
    assert mask_card_with_state(state) == expected
    assert (state / "mask.key").read_text() == KEY


def test_another_key_is_rejected_until_the_check_file_is_removed(monkeypatch, state):
    first = mask_card_with_state(state)
    monkeypatch.setenv(MASK_KEY_ENV_VAR, OTHER_KEY)
    with pytest.raises(ConfigError, match=r"differs from the given key.*remove mask\.check"):
        mask_card_with_state(state)
    (state / "mask.check").unlink()
    assert first != mask_card_with_state(state) == mask_card_with_state(state) == mask_card()


def test_a_missing_key_raises_config_error(monkeypatch, state):
    mask_card_with_state(state)
    monkeypatch.delenv(MASK_KEY_ENV_VAR)
    with pytest.raises(ConfigError, match=f"missing; set {MASK_KEY_ENV_VAR}"):
        mask_card_with_state(state)


@pytest.mark.parametrize(
    ("variable", "value", "expected_message"),
    [
        (MASK_KEY_ENV_VAR, "tiny", "16 characters"),
        (MASK_KEY_FILE_ENV_VAR, "no/such/key", "No such file"),
    ],
)
def test_an_invalid_key_is_rejected_at_construction(monkeypatch, variable, value, expected_message):
    monkeypatch.delenv(MASK_KEY_ENV_VAR)
    monkeypatch.setenv(variable, value)
    with pytest.raises(ConfigError, match=expected_message) as error:
        Monitor()
    assert "tiny" not in str(error.value)
