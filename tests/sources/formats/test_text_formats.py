"""Parsing and format detection for JSON, CSV and basket files."""

import gzip
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from streamrare.common.errors import InputError
from streamrare.sources import open_source
from streamrare.sources.file.text_reader import TextReader
from streamrare.sources.formats import ParseOptions
from tests.sources.helpers import (
    get_events,
    get_numbers,
    get_positions,
    get_rejects,
    read_batches,
    round_trip_cursor,
)

DATA = Path(__file__).parents[4] / "shared" / "data"

# File name, content, expected events by line, and expected reject reasons by line.
CASES = [
    (
        "values.jsonl",
        b'{"a":{"b":[1,null]}}\r\n\n{"n":18446744073709551617}\n["milk",7]',
        {1: {"a": {"b": [1, None]}}, 3: {"n": 18446744073709551617}, 4: ["milk", 7]},
        {},
    ),
    (
        "bad.jsonl",
        b'\xef\xbb\xbf{"v":1}\n{"v":\n{"v":"\x80"}\n{"v":"\\ud800"}\n7\n[{"v":1}]\n'
        b'{"v":1}{"v":2}\n{"v":3}\n',
        {1: {"v": 1}, 8: {"v": 3}},
        {
            2: "broken JSON",
            3: "UTF-8",
            4: "broken JSON",
            5: "neither",
            6: "--format json",
            7: "trail",
        },
    ),
    (
        "deep.jsonl",
        b"[" * 50_000 + b"\n" + b'{"a":' * 300 + b"1" + b"}" * 300 + b'\n{"a":"%b"}' % (b"[" * 300),
        {3: {"a": "[" * 300}},
        {1: "deep", 2: "deep"},
    ),
    (
        "spreadsheet.csv",
        '\ufeffzip;city;country\r\n01234;Åre;NA\r\n\r\n;;\r\n007;"a;\r\n""b""";\r\n1;2;3'.encode(),
        {
            2: {"zip": "01234", "city": "Åre", "country": "NA"},
            5: {"zip": "007", "city": 'a;\r\n"b"'},
            7: {"zip": "1", "city": "2", "country": "3"},
        },
        {},
    ),
    (
        "ragged.csv",
        b"a,b\n1,2\n1,2,3\n1\n\xff,2\na,b\n3,4\n",
        {2: {"a": "1", "b": "2"}, 7: {"a": "3", "b": "4"}},
        {3: "3 cells, the header has 2", 4: "1 cell,", 5: "not UTF-8", 6: "repeats the header"},
    ),
    (
        "quotes.csv",
        b'a,b\n1,"open\n2,x\n3,"y"\n4,12" ruler\n5,"open\n6,z\n',
        {
            3: {"a": "2", "b": "x"},
            4: {"a": "3", "b": "y"},
            5: {"a": "4", "b": '12" ruler'},
            7: {"a": "6", "b": "z"},
        },
        {2: "quote", 6: "quote"},
    ),
    (
        "names.csv",
        b",a,a,a_2, b \n1,2,3,4,5\n",
        {2: {"column_1": "1", "a": "2", "a_3": "3", "a_2": "4", "b": "5"}},
        {},
    ),
    ("tall-header.csv", b'"a\nb";c\n1;2\n', {3: {"a\nb": "1", "c": "2"}}, {}),
    ("hinted.csv", b"\nsep=;\na,b,c;d\n1,5;2\n", {4: {"a,b,c": "1,5", "d": "2"}}, {}),
    ("typed.csv", b'a, b\r1, "x, y"\r', {2: {"a": "1", "b": "x, y"}}, {}),
    ("one-column.csv", b"a\nx y\n\nz\n", {2: {"a": "x y"}, 4: {"a": "z"}}, {}),
    ("tabs.tsv", b"a\tb\n1,5\t 2\n", {2: {"a": "1,5", "b": " 2"}}, {}),
    ("spaced.dat", b"1\n\n1 2  3 \n4\n", {1: ["1"], 3: ["1", "2", "3"], 4: ["4"]}, {}),
    ("tabbed.dat", b"whole milk\tegg\n", {1: ["whole milk", "egg"]}, {}),
    (
        "named.dat",
        b'milk,,egg \nwhole milk\n"a, b", c\n\xff\n',
        {1: ["milk", "egg"], 2: ["whole milk"], 3: ["a, b", "c"]},
        {4: "not UTF-8"},
    ),
    ("unnamed-json", b'\n {"a":1}\n', {2: {"a": 1}}, {}),
    ("unnamed-csv", b"a\n1\n", {2: {"a": "1"}}, {}),
    ("lines.json", b'["a"]\n{"a":1}\n', {1: ["a"], 2: {"a": 1}}, {}),
    (
        "pretty.json",
        b'\xef\xbb\xbf[\r\n {"a":\r\n  {"b":"]}\\""}},\r\n{"a":nul}\r\n,\n7\n,["x"],\n]\n',
        {2: {"a": {"b": ']}"'}}, 7: ["x"]},
        {4: "broken JSON", 6: "neither"},
    ),
    ("jq.jsonl", b'{\n "a": 1\n}\n{\n "a": [2]\n}', {1: {"a": 1}, 4: {"a": [2]}}, {}),
    ("noted.json", b'// [x]\n[{"a":1}]', {2: {"a": 1}}, {1: "comment"}),
    ("nan.jsonl", b'{"a": NaN}\n{"a": "NaN"}', {2: {"a": "NaN"}}, {1: "write null"}),
    ("nothing.json", b"[]", {}, {}),
    ("titled.csv", b"Report,,\n,,\na,b,c\nx,y,z\n", {4: {"a": "x", "b": "y", "c": "z"}}, {}),
    ("bare-title.csv", b"Report\na;b\n1,5;x\n", {3: {"a": "1,5", "b": "x"}}, {}),
    ("notes.csv", b"# By: A, B\n# On: 1, 2\na,b\n1,x\n", {4: {"a": "1", "b": "x"}}, {}),
    (
        "statement.csv",
        b"Sales, Q1\nRows,1,,\n\na,b,2026,2027\nx,y,1,2\n",
        {5: {"a": "x", "b": "y", "2026": "1", "2027": "2"}},
        {},
    ),
    (
        "groups.csv",
        b"id,Amount,,Place\n,net,gross,city\nx,1,2,Oslo\n",
        {3: {"id": "x", "net": "1", "gross": "2", "city": "Oslo"}},
        {},
    ),
    ("units.csv", b"a,b,c\n,kg,-\nx,1,2\n", {3: {"a": "x", "b": "1", "c": "2"}}, {}),
    ("no-units.csv", b"a,b\nm,NA\ns,2\n", {2: {"a": "m", "b": "NA"}, 3: {"a": "s", "b": "2"}}, {}),
    (
        "totals.csv",
        b"shop,n\nEsso,1\nTotal,2\nShell,3\nTotal,6\n,\n",
        {
            2: {"shop": "Esso", "n": "1"},
            3: {"shop": "Total", "n": "2"},
            4: {"shop": "Shell", "n": "3"},
        },
        {5: "totals"},
    ),
    (
        "subtotals.csv",
        b"id,n\n1,5\nSubtotal,5\n2,6\n",
        {2: {"id": "1", "n": "5"}, 4: {"id": "2", "n": "6"}},
        {3: "totals"},
    ),
    (
        "hashed.csv",
        b"# a,b\nx,y\nz,w\n",
        {2: {"# a": "x", "b": "y"}, 3: {"# a": "z", "b": "w"}},
        {},
    ),
    ("numbered.csv", b"a,b,1\nx,y,5\n", {2: {"a": "x", "b": "y", "1": "5"}}, {}),
    ("days.csv", b"a,b,2027-01-02\nx,y,5\n", {2: {"a": "x", "b": "y", "2027-01-02": "5"}}, {}),
    ("agents.csv", b"ua\nx (a; b)\ny\n", {2: {"ua": "x (a; b)"}, 3: {"ua": "y"}}, {}),
    ("empty.csv", b"", {}, {}),
]
parametrize_cases = pytest.mark.parametrize(
    ("name", "content", "events", "rejects"), CASES, ids=[case[0] for case in CASES]
)


def assert_batches_match(batches, content, events, rejects):
    lines = [position["line"] for position in get_positions(batches)]
    assert dict(zip(lines, get_events(batches), strict=True)) == events
    assert [reject.source["line"] for reject in get_rejects(batches)] == list(rejects)
    for reject in get_rejects(batches):
        assert rejects[reject.source["line"]] in reject.reason
        assert reject.raw == content.splitlines()[reject.source["line"] - 1]


@parametrize_cases
@pytest.mark.parametrize("gzipped", [False, True])
def test_files_yield_the_expected_events_and_rejects(
    tmp_path, gzipped, name, content, events, rejects
):
    path = tmp_path / (f"{name}.gz" if gzipped else name)
    path.write_bytes(gzip.compress(content) if gzipped else content)
    assert_batches_match(read_batches(path), content, events, rejects)


@parametrize_cases
def test_results_do_not_depend_on_chunk_size_or_resumption(
    tmp_path, monkeypatch, name, content, events, rejects
):
    path = tmp_path / name
    path.write_bytes(content)
    for size in (1, 2, 7) if len(content) < 1000 else (999,):
        monkeypatch.setattr("streamrare.sources.file.source.BATCH_BYTES", size)
        batches = read_batches(path)
        assert_batches_match(batches, content, events, rejects)
        for batch_count, batch in enumerate(batches, 1):
            assert_batches_match(
                batches[:batch_count] + read_batches(path, cursor=batch.cursor),
                content,
                events,
                rejects,
            )


@pytest.mark.parametrize(
    ("format", "header"), [("csv", b"a,b\n"), ("csv", b""), ("jsonl", b""), ("json", b"[")]
)
def test_random_input_parses_identically_for_any_chunking(format, header):
    def parse_chunks(chunks):
        reader = TextReader("noise", ParseOptions(format))
        try:
            batches = [batch for chunk in chunks for batch in reader.feed(chunk)]
            batches += reader.finish()
        except InputError as error:
            return str(error)
        return get_events(batches), get_positions(batches), get_rejects(batches)

    rng = random.Random(1)
    tokens = [
        b"x",
        b",",
        b'"',
        b"\n",
        b"\r",
        b"\xff",
        b"\0",
        b" ",
        b"1,2\n",
        b'{"a":1}\n',
        b"[",
        b"]",
    ]
    for _ in range(500):
        chunks = [header, *rng.choices(tokens, k=25)]
        assert parse_chunks(chunks) == parse_chunks([b"".join(chunks)])


def test_a_minified_array_is_read_in_batches_with_each_element_numbered(tmp_path):
    path = tmp_path / "array.json"
    path.write_text(json.dumps([{"n": n} for n in range(10_000)]))
    batches = read_batches(path)
    assert [len(batch.events) for batch in batches] == [4096, 4096, 1808]
    remaining_batches = read_batches(path, cursor=round_trip_cursor(batches[0].cursor))
    assert get_numbers(remaining_batches) == list(range(4096, 10_000))
    assert remaining_batches[0].positions[0] == {"file": str(path), "line": 1, "record": 4097}


@pytest.mark.parametrize(
    "irregular_line",
    [
        b"",
        b",7,\n",
        b'"a, b",7,x\n',
        b'"a\nb",7,x\n',
        b"a,7\n",
        b'"a,7,x\n',
        b"\xff,7,x\n",
        b"\n",
        b",,\n",
        b"shop,n,note\n",
        b"Total,7,\n",
        b",Total,7\n",
        b'a,"1,250",x\n',
    ],
)
def test_the_columnar_fast_path_equals_line_by_line_parsing(caplog, irregular_line):
    def parse_chunks(chunks):
        caplog.clear()
        reader = TextReader("long", ParseOptions("csv"))
        batches = [*(batch for chunk in chunks for batch in reader.feed(chunk)), *reader.finish()]
        events = [{k: v for k, v in event.items() if v} for event in get_events(batches)]
        return events, get_positions(batches), get_rejects(batches), caplog.messages

    valid_lines = [b"s%d,%d,%b\n" % (n % 7, n % 5, b"x" * (n % 3)) for n in range(300)]
    lines = [b"shop,n,note\n", *valid_lines, irregular_line, *valid_lines]
    assert parse_chunks([b"".join(lines)]) == parse_chunks(lines)


def test_an_unambiguous_header_needs_no_further_lines():
    for start in (b"a,b\n1,2\n", b"a,b\nx,\n", b",a,b\n0,x,y\n"):
        assert len(get_events(TextReader("pipe", ParseOptions()).feed(start))) == 1


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("Report\na,b\n1,2\n", "the header is on line 2"),
        ("a,b\n,(kg)\n1,2\n", "line 2 has units"),
        ('a,b\nx,"1,250"\n', "some of b is read as text, as a comma"),
        ("a,b\n01/02/2027,1\n", "some of a is read as text, as a date"),
        ("1,2\n3,4\n", "line 1 is used as the header"),
    ],
)
def test_skipped_lines_and_ambiguous_values_are_logged_once(tmp_path, caplog, content, warning):
    (tmp_path / "a.csv").write_text(content + content.splitlines()[-1])
    assert len(get_events(read_batches(tmp_path / "a.csv"))) == 2
    assert [warning in message for message in caplog.messages] == [True]


def test_only_the_oversized_line_is_rejected(tmp_path):
    path = tmp_path / "long.jsonl"
    path.write_bytes(b'{"n":1}\n{"pad":"' + b"x" * 11_000_000 + b'"}\n{"n":3}\n')
    batches = read_batches(path)
    assert list(map(str, get_rejects(batches))) == [f"{path} line 2: longer than 8 MiB"]
    assert [position["line"] for position in get_positions(batches)] == [1, 3]
    assert get_events(read_batches(path, cursor=batches[1].cursor)) == [{"n": 3}]


def test_baskets_in_a_csv_file_are_never_split_at_spaces(tmp_path):
    path = tmp_path / "baskets.csv"
    path.write_text("whole milk\nbrown bread\n")
    assert get_events(read_batches(path, format="baskets")) == [["whole milk"], ["brown bread"]]


def test_a_stray_comma_does_not_change_how_baskets_are_split(tmp_path):
    path = tmp_path / "baskets.dat"
    path.write_text("1 2\n3,4\n5 6\t7\n")
    batches = read_batches(path)
    assert get_events(batches) == [["1", "2"], ["5", "6", "7"]]
    assert "has a comma" in get_rejects(batches)[0].reason


def test_batches_are_bounded_and_their_positions_slice(tmp_path):
    path = tmp_path / "many.dat"
    path.write_text("1\n" * 10_000)
    batches = read_batches(path)
    assert [len(batch.events) for batch in batches] == [4096, 4096, 1808]
    assert list(batches[1].positions[1:3]) == [{"file": str(path), "line": n} for n in (4098, 4099)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cut.json", b'[\n{"a":1},\n{"a":', "line 3 record 2: the JSON is truncated"),
        ("open.json", b'[{"a":1}', "truncated"),
        ("quote.json", b'[{"a":1},\n{"a":"x},\n{"a":3}]', "line 2 record 2: a quote is never"),
        ("closed.json", b'[{"a":1}},{"a":2}]', "closed that was never opened"),
        ("wrapped.json", b'{\n"Records":[{"a":1},{"a":2}]}', r"one JSON object.*\.Records\[\]"),
        ("one-line.json", b'{"Records":[{"a":1},{"a":2}]}\n', r"one JSON object.*\.Records\[\]"),
        ("table.parquet", b"PAR1", "not parquet data"),
        ("table.avro", b"a,b\n1,2\n", "not avro data"),
        ("part-0", b"PAR1\x15\x04", "is Parquet; .*--format parquet"),
        ("packed.csv", gzip.compress(b"a,b\n"), "is gzip data"),
        ("book.xlsx", b"PK", "cannot read .xlsx files"),
        ("headless.csv", b"Ann,12.5,paid\nBo,7,open\n", "line 1: this is data, not a header"),
        ("latin.csv", "år,b\n1,2\n".encode("latin-1"), "line 1: the header is not UTF-8"),
        ("plain.csv.gz", b"a,b\n", "not gzip data"),
        ("cut.csv.gz", gzip.compress(b"a,b\n" * 1000)[:-12], "truncated"),
        ("wide.csv", "a,b\n1,2\n".encode("utf-16"), "is UTF-16 text"),
        ("titled.csv", b"\nReport,,\n1,2,3\n", "line 2: .* remove any title"),
        ("open.csv", b'"a,b\n1,2\n', "line 1: the header has a quote"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_raises_with_the_reason(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_batches(tmp_path / name)


@pytest.mark.parametrize(
    ("location", "options", "message"),
    [
        ("absent.csv", {}, "absent.csv: No such file"),
        (".", {}, "Is a directory"),
        ("a.csv", {"format": "xml"}, "unknown format 'xml'; choose from jsonl"),
        ("a.csv.gz", {"follow": True}, "cannot be followed"),
        ("s3://bucket/a.csv", {}, "cannot read from s3://"),
    ],
)
def test_an_invalid_location_fails_when_opened(location, options, message):
    with pytest.raises(InputError, match=message):
        open_source(location, **options)


@pytest.mark.parametrize(
    ("name", "format", "count"),
    [
        ("baskets/groceries.csv.gz", "baskets", 9835),
        ("baskets/retail.dat.gz", None, 88_162),
        ("streams/cloudtrail.jsonl.gz", None, 2900),
        ("streams/online_retail.csv.gz", None, 250_000),
    ],
)
def test_real_files_are_read_completely(name, format, count):
    if not (DATA / name).exists():
        pytest.skip(f"needs ../shared/data/{name}")
    with open_source(str(DATA / name), format=format) as source:
        assert sum(len(batch.events) for batch in source) == count


def test_importing_sources_loads_no_slow_module():
    code = "import sys, streamrare.sources; print({'kafka', 'numpy', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
