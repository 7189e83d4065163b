import os

import pytest

from tests.sources.helpers import SourceReader, get_events, get_positions, read_batches


@pytest.fixture
def stdin(monkeypatch):
    """Replace standard input with a pipe, and yield its write end."""
    read_end, write_end = os.pipe()
    with os.fdopen(read_end) as pipe, os.fdopen(write_end, "wb", buffering=0) as writer:
        monkeypatch.setattr("sys.stdin", pipe)
        yield writer


def test_complete_lines_are_emitted_as_they_arrive(stdin):
    with SourceReader("-") as reader:
        assert get_events(reader.read_until_idle()) == []
        stdin.write(b'{"n":1}\n{"n":')
        assert reader.read_numbers(1) == [1]
        assert get_events(reader.read_until_idle()) == []
        stdin.write(b"2}\n")
        assert reader.read_numbers(1) == [2]


def test_input_that_is_not_json_is_parsed_as_csv(stdin):
    stdin.write(b"a,b\n1,2")
    stdin.close()
    batches = read_batches("-")
    assert get_events(batches) == [{"a": "1", "b": "2"}]
    assert get_positions(batches) == [{"file": "stdin", "line": 2}]
    assert {batch.cursor for batch in batches} == {None}


def test_a_pipe_can_be_opened_by_path():
    read_end, write_end = os.pipe()
    os.write(write_end, b"1 2\n")
    with SourceReader(f"/dev/fd/{read_end}", format="baskets") as reader:
        assert get_events(reader.read_until_idle()) == [["1", "2"]]
    os.close(read_end)
    os.close(write_end)
