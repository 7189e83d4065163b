import os
import tempfile

import pytest
from numba import config

from streamrare.common import jit_cache

NOBODY = 65534


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A read-only install, a home and a temporary directory. No user can mkdir under a file."""
    (tmp_path / "file").touch()
    monkeypatch.setattr(jit_cache, "INSTALL_CACHE_DIRECTORY", tmp_path / "file" / "__pycache__")
    monkeypatch.setattr(config, "CACHE_DIR", "")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    jit_cache.find_writable_directory.cache_clear()
    yield tmp_path
    jit_cache.find_writable_directory.cache_clear()


@pytest.fixture
def temporary_cache(root, monkeypatch):
    """The cache's root when the home is read-only too."""
    monkeypatch.setenv("HOME", str(root / "file"))
    return root / f"streamrare-{os.geteuid()}"


def add_one(value):
    return value + 1


def is_cache_hit(argument=1):
    """Call a new dispatcher of `add_one`, as a new process would."""
    jit_cache.find_writable_directory.cache_clear()
    dispatcher = jit_cache.compile_cached(add_one)
    assert dispatcher(argument) == argument + 1
    return not any(dispatcher.stats.cache_misses.values())


@pytest.fixture
def install(root, monkeypatch):
    """An install that has `add_one` compiled for integers, and that is never written to."""
    monkeypatch.setattr(jit_cache, "INSTALL_CACHE_DIRECTORY", root / "install")
    assert not is_cache_hit()
    monkeypatch.setattr(jit_cache, "_iter_candidate_roots", lambda: [root / "user"])


def test_code_is_cached_in_a_private_directory_under_home(root):
    assert [is_cache_hit(), is_cache_hit()] == [False, True]
    assert (root / "home/.cache/streamrare/compiled").stat().st_mode & 0o777 == 0o700
    assert config.CACHE_LOCATOR_CLASSES == ""


def test_a_directory_that_others_could_replace_is_not_used(root):
    (root / "home").mkdir()
    (root / "home").chmod(0o777)
    assert jit_cache.find_writable_directory().parent == root / f"streamrare-{os.geteuid()}"


def test_only_the_latest_source_versions_are_kept(root, monkeypatch):
    keys = [f"{version:032x}" for version in range(8)]
    for modification_time, key in enumerate(keys):
        monkeypatch.setattr(jit_cache, "CACHE_KEY", key)
        jit_cache.find_writable_directory.cache_clear()
        directory = jit_cache.find_writable_directory()
        os.utime(directory, (modification_time, modification_time))
    assert sorted(path.name for path in directory.parent.iterdir()) == keys[-5:]


def test_without_a_home_code_is_cached_in_the_temporary_directory(temporary_cache):
    assert [is_cache_hit(), is_cache_hit()] == [False, True]
    assert list(temporary_cache.rglob("*.nbc"))


def test_installed_code_is_used_and_further_signatures_are_cached_elsewhere(install, root):
    assert [is_cache_hit(), is_cache_hit(0.5), is_cache_hit(0.5)] == [True, False, True]
    assert len(list((root / "install").rglob("*.nbc"))) == 1


def test_installed_code_is_used_without_any_writable_directory(install, monkeypatch):
    def raise_read_only(self):
        raise PermissionError

    monkeypatch.setattr(jit_cache, "_iter_candidate_roots", list)
    monkeypatch.setattr(jit_cache.EntryLocator, "ensure_cache_path", raise_read_only)
    assert [is_cache_hit(), is_cache_hit(0.5), is_cache_hit(0.5)] == [True, False, False]


def test_numba_cache_dir_overrides_the_installed_code(root, monkeypatch):
    monkeypatch.setattr(jit_cache, "INSTALL_CACHE_DIRECTORY", root / "install")
    assert not is_cache_hit()
    monkeypatch.setattr(config, "CACHE_DIR", str(root / "configured"))
    assert not is_cache_hit()
    assert list((root / "configured").rglob("*.nbc"))


def change_owner(path):
    if os.geteuid():
        pytest.skip("only root can change a file's owner")
    os.chown(path, NOBODY, NOBODY)


def replace_with_symlink(path):
    path.symlink_to(path.rename(path.with_name("elsewhere")))


def make_group_writable(path):
    path.chmod(0o770)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-1])


@pytest.mark.parametrize("tamper", [change_owner, replace_with_symlink, make_group_writable])
def test_a_directory_that_another_user_can_write_is_not_used(temporary_cache, tamper):
    assert not is_cache_hit()
    tamper(temporary_cache)
    assert [is_cache_hit(), is_cache_hit(0.5)] == [False, False]
    assert len(list(temporary_cache.resolve().rglob("*.nbc"))) == 1


@pytest.mark.parametrize("tamper", [change_owner, make_group_writable, truncate])
@pytest.mark.parametrize("pattern", ["*.nbc", "*.nbi"])
def test_an_untrusted_or_corrupt_file_is_rewritten(temporary_cache, tamper, pattern):
    assert not is_cache_hit()
    tamper(next(temporary_cache.rglob(pattern)))
    assert [is_cache_hit(), is_cache_hit()] == [False, True]


def test_a_change_to_any_source_file_changes_the_cache_key(tmp_path):
    (tmp_path / "nested").mkdir()
    keys = []
    for source in "STEP = 1", "STEP = 2", "STEP = 1":
        (tmp_path / "nested" / "constants.py").write_text(source)
        keys.append(jit_cache.compute_cache_key(tmp_path))
    assert keys[0] == keys[2] != keys[1]


def test_code_under_another_cache_key_is_not_loaded(root, monkeypatch):
    assert not is_cache_hit()
    monkeypatch.setattr(jit_cache, "CACHE_KEY", "changed")
    assert not is_cache_hit()
