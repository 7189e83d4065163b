"""Files that grow, and are rotated, truncated and replaced."""

import gzip
import itertools
import os
import shutil

import pytest

from streamrare.sources import open_source
from tests.sources.helpers import (
    SourceReader,
    get_events,
    get_numbers,
    get_positions,
    read_batches,
    round_trip_cursor,
)

modification_times = itertools.count(1_700_000_000)


def encode_lines(numbers):
    return b"".join(b'{"n":%d}\n' % number for number in numbers)


def append_bytes(path, data):
    with path.open("ab") as file:
        file.write(data)
    os.utime(path, (next(modification_times),) * 2)


def rename_file(path, name):
    path.rename(path.with_name(name))


def copy_and_truncate(path, name):
    shutil.copy2(path, path.with_name(name))
    path.write_bytes(b"")


def compress_file(path, name):
    archive = path.with_name(f"{name}.gz")
    archive.write_bytes(gzip.compress(path.read_bytes()))
    shutil.copystat(path, archive)
    path.unlink()


parametrize_rotations = pytest.mark.parametrize(
    "rotate", [rename_file, copy_and_truncate, compress_file]
)


@pytest.fixture
def log_path(tmp_path):
    append_bytes(tmp_path / "events.jsonl", encode_lines([0, 1]))
    return tmp_path / "events.jsonl"


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz"])
def test_a_file_resumes_after_any_batch(tmp_path, name):
    path, content = tmp_path / name, b"n;text\n" + b"".join(b'%d;"a\nb"\n' % n for n in range(9000))
    path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    batches = read_batches(path)
    assert len(batches) > 3
    for batch_count, batch in enumerate(batches, 1):
        remaining_batches = read_batches(path, cursor=round_trip_cursor(batch.cursor))
        assert get_events(remaining_batches) == get_events(batches[batch_count:])
        assert get_positions(remaining_batches) == get_positions(batches[batch_count:])


def test_a_partial_line_is_completed_even_across_a_restart(log_path):
    append_bytes(log_path, b'{"n":')
    with SourceReader(log_path, follow=True) as reader:
        assert get_numbers(reader.read_until_idle()) == [0, 1]
        cursor = reader.cursor
        append_bytes(log_path, b"2}\n")
        assert reader.read_numbers(1) == [2]
    assert get_numbers(read_batches(log_path, cursor=cursor)) == [2]


@parametrize_rotations
def test_a_followed_file_is_read_through_rotations(log_path, rotate):
    with SourceReader(log_path, follow=True) as reader:
        assert reader.read_numbers(2) == [0, 1]
        append_bytes(log_path, encode_lines([2]))
        rotate(log_path, "events.jsonl.2")
        append_bytes(log_path, encode_lines([3, 4, 5, 6]))
        rotate(log_path, "events.jsonl.1")
        append_bytes(log_path, encode_lines([7, 8, 9, 10]))
        assert reader.read_numbers(9) == list(range(2, 11))
        assert get_numbers(reader.read_until_idle()) == []
        assert not reader.source.problems


@parametrize_rotations
@pytest.mark.parametrize("pattern", ["events.jsonl.{}", "events-2027-01-0{}.jsonl"])
def test_rotations_while_stopped_lose_nothing(log_path, rotate, pattern):
    append_bytes(log_path.with_name(pattern.format(3)), encode_lines([-1]))
    append_bytes(log_path, encode_lines([2]))
    cursor = round_trip_cursor(read_batches(log_path)[-1].cursor)
    append_bytes(log_path, encode_lines([3]))
    rotate(log_path, pattern.format(2))
    append_bytes(log_path, encode_lines([4]))
    rotate(log_path, pattern.format(1))
    append_bytes(log_path.with_name("events-2.jsonl"), encode_lines([-2]))
    append_bytes(log_path, encode_lines([5]))
    batches = read_batches(log_path, cursor=cursor)
    assert get_numbers(batches) == [3, 4, 5]
    assert get_numbers(read_batches(log_path, cursor=round_trip_cursor(batches[0].cursor))) == [
        4,
        5,
    ]


def test_a_restart_before_the_new_file_exists_finishes_the_old_one(log_path):
    cursor = round_trip_cursor(read_batches(log_path)[-1].cursor)
    append_bytes(log_path, encode_lines([2]))
    rename_file(log_path, "events.jsonl.1")
    with SourceReader(log_path, follow=True, cursor=cursor) as reader:
        assert get_numbers(reader.read_until_idle()) == [2]
        append_bytes(log_path.with_name("events.jsonl.1"), encode_lines([3]))
        append_bytes(log_path, encode_lines([4]))
        assert reader.read_numbers(2) == [3, 4]


def test_a_renamed_file_is_followed_while_it_is_written(log_path):
    with SourceReader(log_path, follow=True) as reader:
        reader.read_numbers(2)
        rename_file(log_path, "elsewhere")
        log_path.touch()
        reader.read_until_idle()
        append_bytes(log_path.with_name("elsewhere"), encode_lines([2]))
        append_bytes(log_path, encode_lines([3]))
        assert reader.read_numbers(2) == [2, 3]


def test_an_incomplete_archive_is_skipped(log_path):
    with SourceReader(log_path, follow=True) as reader:
        reader.read_numbers(2)
        rename_file(log_path, "events.jsonl.1")
        append_bytes(
            log_path.with_name("events.jsonl.1.gz"), gzip.compress(encode_lines([0, 1]))[:15]
        )
        append_bytes(log_path, encode_lines([2]))
        assert reader.read_numbers(1) == [2]


def test_each_rotated_csv_file_has_its_own_header(tmp_path):
    path = tmp_path / "rows.csv"
    append_bytes(path, b"n,a\n1,x\n")
    with SourceReader(path, follow=True) as reader:
        reader.read_until_idle()
        rename_file(path, "rows.csv.1")
        append_bytes(path, b"b;n\ny;2\n")
        batches = reader.read_until(get_events)
    assert get_events(batches) == [{"b": "y", "n": "2"}]
    assert get_positions(batches) == [{"file": str(path), "line": 2}]


@pytest.mark.parametrize("numbers", [[7], [7, 8, 9]], ids=["shorter", "longer"])
def test_an_overwritten_file_is_reported_and_read_from_its_start(log_path, numbers, caplog):
    with SourceReader(log_path, follow=True) as reader:
        reader.read_numbers(2)
        cursor = reader.cursor
        log_path.write_bytes(encode_lines(numbers))
        assert reader.read_numbers(len(numbers)) == numbers
        assert reader.source.problems == {"file_replaced": 1}
    with open_source(str(log_path), cursor=cursor) as restarted:
        assert get_numbers(restarted) == numbers
        assert restarted.problems == {"file_replaced": 1}
    assert "truncated or replaced after line 2" in caplog.text


@pytest.mark.parametrize("stopped", [False, True])
def test_a_file_replaced_with_a_longer_copy_is_not_read_twice(log_path, stopped):
    with SourceReader(log_path, follow=True) as reader:
        reader.read_numbers(2)
        append_bytes(log_path.with_name("upload"), encode_lines([0, 1, 2]))
        log_path.with_name("upload").replace(log_path)
        assert (
            get_numbers(read_batches(log_path, cursor=reader.cursor))
            if stopped
            else reader.read_numbers(1)
        ) == [2]


def test_a_cursor_from_another_source_type_is_reported(log_path):
    with open_source(str(log_path), cursor={"instance": "x", "topics": {}}) as source:
        assert get_numbers(source) == [0, 1]
        assert source.problems == {"cursor_ignored": 1}


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_the_read_fraction_increases_from_zero_to_one(tmp_path, monkeypatch, name):
    monkeypatch.setattr("streamrare.sources.file.source.BATCH_BYTES", 50_000)
    data = b"".join(b'{"n":"%x"}\n' % hash(str(n)) for n in range(60_000))
    (tmp_path / name).write_bytes(gzip.compress(data, 1) if name.endswith("gz") else data)
    with open_source(str(tmp_path / name)) as source:
        fractions = [source.fraction, *(source.fraction for _ in source)]
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)
    assert 0.3 < fractions[len(fractions) // 2] < 0.7
