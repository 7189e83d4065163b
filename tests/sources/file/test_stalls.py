"""Stray quotes, incomplete records and missing files in input that does not end."""

import csv
import io
import json
import os
import random
import shutil
from itertools import pairwise

import pytest

from streamrare.sources.file import stalls
from streamrare.sources.file.text_reader import TextReader
from streamrare.sources.formats import ParseOptions
from tests.sources.helpers import SourceReader, get_events, get_numbers, get_positions, get_rejects


@pytest.fixture
def no_grace_period(monkeypatch):
    monkeypatch.setattr(stalls, "GRACE_SECONDS", dict.fromkeys(stalls.GRACE_SECONDS, 0.0))


def parse_chunks(chunks):
    reader = TextReader("input", ParseOptions("csv"))
    batches = [*(batch for chunk in chunks for batch in reader.feed(chunk)), *reader.finish()]
    return get_events(batches), get_positions(batches), get_rejects(batches)


def append_bytes(path, data):
    with path.open("ab") as file:
        file.write(data)


@pytest.mark.parametrize(
    ("header", "row", "expected_delay"),
    [
        (b"time,shop,amount\n", b"2027-01-02T09:14:03Z,Esso,12.5\n", 3),
        (b"a;b;c;d;e;f;g;h;i\r\n", b'p;q;r;t;"";w;x;y;z\r\n', 3),
        (b"amount,shop\n", b"12.5,Esso\n\n", 4),
        (b"a,b,c\n", b"x,y,z\n", 10),
        (b"a,b\n", b"x,y\n", 20),
    ],
)
def test_rows_after_an_unclosed_quote_are_released_within_a_few_rows(header, row, expected_delay):
    reader = TextReader("pipe", ParseOptions("csv"))
    assert len(get_events(reader.feed(header + row + b'"stray\n'))) == 1
    assert not list(reader.feed(row * (expected_delay - 1)))
    batches = list(reader.feed(row))
    assert len(get_events(batches)) == expected_delay
    assert [(reject.raw, reject.reason) for reject in get_rejects(batches)] == [
        (b'"stray', "a quote is never closed")
    ]
    assert reader.buffered_line_count == 0


def test_two_stray_quotes_do_not_merge_the_rows_between_them():
    rows = b"".join(b"%d,plain\n" % number for number in range(2, 50))
    events, _, rejects = parse_chunks([b'n,note\n0,a\n1,"open\n' + rows + b'50,ruler 12"\n'])
    assert [int(event["n"]) for event in events] == [0, *range(2, 51)]
    assert [reject.source["line"] for reject in rejects] == [3]


@pytest.mark.parametrize(
    "cell",
    [
        "Storgata 1, 2nd floor, left\n0155, Oslo, Norway\nNorway",
        "Dear all,\n\n" + "red, green, blue\n" * 15 + "Regards",
        "it failed on\n7,x,1.5\n8,y,2.5\nand then stopped",
        "{\n" + '  "a": 1, "b": 2,\n' * 100 + "}",
        "line\n" * 999,
    ],
    ids=["address", "prose", "two quoted rows", "json", "longest"],
)
def test_a_multi_line_cell_is_one_value_however_it_arrives(cell):
    rows = [["id", "note", "amount"], ["1", "a", "2.5"], ["2", cell, "3.5"], ["3", "b", "4.5"]]
    csv.writer(text := io.StringIO()).writerows(rows)
    content = text.getvalue().encode()
    for chunks in [content], content.splitlines(keepends=True):
        events, _, rejects = parse_chunks(chunks)
        assert (events, rejects) == ([dict(zip(rows[0], row, strict=True)) for row in rows[1:]], [])


def test_an_indented_json_array_in_a_two_column_table_is_one_value():
    cell = json.dumps(list(range(100)), indent=2)
    events, _, rejects = parse_chunks([f'id,payload\n1,x\n2,"{cell}"\n'.encode()])
    assert (events[1:], rejects) == ([{"id": "2", "payload": cell}], [])


def test_stray_quotes_give_the_same_result_for_any_chunking():
    rng = random.Random(0)
    lines = [b"1,x,2\n"] * 8 + [b'1,"x,2\n', b'1,x",2\n', b'1,"y",2\n', b"\n", b"z\n", b"\xff\n"]
    for _ in range(300):
        content = b"a,b,c\n1,x,2\n" + b"".join(rng.choices(lines, k=30))
        cuts = [0, *sorted(rng.sample(range(len(content)), 40)), len(content)]
        chunks = [content[start:end] for start, end in pairwise(cuts)]
        assert parse_chunks(chunks) == parse_chunks([content])


@pytest.mark.usefixtures("no_grace_period")
@pytest.mark.parametrize(
    ("name", "prefix", "suffix", "line_count", "expected_message"),
    [
        ("a.jsonl", b'{"n":1}\n{"n":', b"2}\n", 1, "line 2: the record is incomplete"),
        ("a.jsonl", b'{"n":', b"2}\n", 1, "line 1: the record is incomplete"),
        ("a.json", b'[\n{"n":1},\n{"n":[\n2', b"]},", 1, "line 3: a JSON value is incomplete"),
        ("a.csv", b'n,b\n1,x\n2,"x\n3,y\n', b"4,z\n" * 3, 2, "line 3: 2 lines wait for a row"),
        ("a.csv", b"Title\nn,b\n1,x\n", b"2,y\n" * 30, 3, "line 1: 3 lines do not yet show"),
    ],
)
def test_an_incomplete_record_is_reported_once_until_it_is_completed(
    tmp_path, caplog, name, prefix, suffix, line_count, expected_message
):
    append_bytes(path := tmp_path / name, prefix)
    with SourceReader(path, follow=True) as reader:
        reader.read_until_reported("incomplete_record")
        reader.read_until_idle()
        assert reader.source.buffered_line_count == line_count
        assert reader.source.active_problems == {"incomplete_record"}
        assert f"{path} {expected_message}" in caplog.text
        append_bytes(path, suffix)
        reader.read_until(get_events)
        reader.read_until_idle()
        assert (reader.source.buffered_line_count, reader.source.active_problems) == (0, set())
        assert reader.source.problems == {"incomplete_record": 1}


@pytest.mark.usefixtures("no_grace_period")
def test_an_incomplete_record_in_a_pipe_is_reported():
    read_end, write_end = os.pipe()
    os.write(write_end, b'a,b\n1,2\n3,"open\n')
    with SourceReader(f"/dev/fd/{read_end}") as reader:
        reader.read_until_reported("incomplete_record")
        assert reader.source.active_problems == {"incomplete_record"}
    os.close(read_end)
    os.close(write_end)


def test_a_briefly_missing_file_or_partial_line_is_not_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(stalls, "GRACE_SECONDS", dict.fromkeys(stalls.GRACE_SECONDS, 3600.0))
    append_bytes(path := tmp_path / "events.jsonl", b'{"n":1}\n{"n":')
    with SourceReader(path, follow=True) as reader:
        path.unlink()
        reader.read_until_idle()
        reader.read_until_idle()
        assert not reader.source.problems


def replace_with_directory(path):
    path.unlink()
    (path / "entry").mkdir(parents=True)


@pytest.mark.usefixtures("no_grace_period")
@pytest.mark.parametrize(
    ("remove_file", "problem"),
    [
        (os.unlink, "file_missing"),
        (lambda path: path.rename(path.with_name("elsewhere")), "file_missing"),
        (lambda path: shutil.rmtree(path.parent), "file_missing"),
        (replace_with_directory, "file_unreadable"),
    ],
    ids=["deleted", "moved", "directory deleted", "unreadable"],
)
def test_a_followed_file_that_cannot_be_opened_is_reported_and_awaited(
    tmp_path, remove_file, problem
):
    path = tmp_path / "logs" / "events.jsonl"
    path.parent.mkdir()
    append_bytes(path, b'{"n":1}\n')
    with SourceReader(path, follow=True) as reader:
        remove_file(path)
        assert get_numbers(reader.read_until_reported(problem)) == [1]
        assert reader.source.active_problems == {problem}
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(exist_ok=True)
        append_bytes(path, b'{"n":2}\n')
        assert reader.read_numbers(1) == [2]
        assert (reader.source.active_problems, reader.source.problems) == (set(), {problem: 1})
