"""CSV files and printed results, in which event text must never be interpreted."""

import csv
import io
import json

import pytest

from streamrare.common.errors import ConfigError
from streamrare.common.records import Item, Pattern, Rule
from streamrare.delivery.result_writer import ResultWriter
from streamrare.delivery.text_format import defang_text
from tests.delivery.harness import SenderHarness
from tests.delivery.samples import make_alert, make_alerts, make_ids, make_reject
from tests.delivery.test_file import crash_after_writing

CONTROLS = "\x1b[2J\x7f\x9b\u202e\u2066\u2028\r\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "alerts.csv"


def parse_rows(text, **dialect):
    return list(csv.DictReader(io.StringIO(text), **dialect))


def test_alert_is_one_row_under_a_header(path):
    SenderHarness(path).append(make_alert(message='a "b",\nc', group="north"))
    (row,) = parse_rows(path.read_text())
    assert len(path.read_text().splitlines()) == 2
    assert (row["message"], row["group"], row["seq"]) == ('a "b",\\nc', "north", "0")
    assert row["items"] == "card_bin=411111, country=RO"
    assert row["source"] == "payments partition 3 offset 88121"
    assert json.loads(row["evidence"]) == make_alert().evidence


@pytest.mark.parametrize("earlier_count", [0, 300])
@pytest.mark.parametrize("kept_bytes", [None, -1, -5000, 10])
def test_crash_duplicates_no_row_and_no_header(path, earlier_count, kept_bytes):
    harness = SenderHarness(path)
    harness.append(*make_alerts(earlier_count))
    confirmed_bytes = path.read_bytes() if earlier_count else b""
    crash_after_writing(harness, make_alerts(earlier_count, earlier_count + 256))
    path.write_bytes(confirmed_bytes + path.read_bytes()[len(confirmed_bytes) :][:kept_bytes])
    harness.restart()
    harness.append(make_alert(earlier_count + 256))
    assert [row["id"] for row in parse_rows(path.read_text())] == make_ids(earlier_count + 257)


def test_each_file_has_one_header_after_rotation_and_a_new_run(path):
    harness = SenderHarness(path)
    harness.append(make_alert(0))
    path.rename(path.with_name("alerts.csv.1"))
    harness.append(make_alert(1))
    SenderHarness(path).append(make_alert(2))
    assert [row["id"] for row in parse_rows(path.read_text())] == make_ids(1, 3)


def test_file_with_other_columns_is_rejected(path):
    path.write_text("shop,amount\n")
    with pytest.raises(ConfigError, match="other columns"):
        SenderHarness(path)


def test_dead_letters_can_be_csv(path):
    SenderHarness(path, records="rejects").append(make_reject(b"=\xff"))
    assert parse_rows(path.read_text()) == [
        {"source": "events.jsonl line 214", "reason": "broken JSON", "raw": "'=\\xff"}
    ]


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+1", "@A1", " =1", "\t=1", "\uff1d1", 'x;"=1'])
def test_no_cell_is_a_formula(text, delimiter):
    data = ResultWriter("csv").render(
        [make_alert(message=text, items=(Item(text, text),), group=text)]
    )
    cells = [
        cell for row in csv.reader(io.StringIO(data.decode()), delimiter=delimiter) for cell in row
    ]
    assert not [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@\t\uff1d"))]


def test_results_have_one_header_and_unescaped_numbers():
    writer = ResultWriter("csv")
    rule = Rule((Item("a", "1"),), (Item("b", "2"),), 5, 1.0, -0.5, 1e-9)
    assert b"".join(map(writer.render, [[], [rule], [rule]])).decode().splitlines() == [
        "if,then,count,confidence,improvement,p_value",
        *["a=1,b=2,5,1.0,-0.5,1e-09"] * 2,
    ]


@pytest.mark.parametrize("output", ["text", "jsonl", "csv"])
def test_every_output_format_escapes_control_characters(output):
    text = ResultWriter(output).render([Pattern((Item("ø", CONTROLS),), 1)]).decode()
    assert text.splitlines()[-1].isprintable()
    assert "ø" in text.splitlines()[-1]


def test_json_file_escapes_controls_and_preserves_the_text(tmp_path):
    SenderHarness(path := tmp_path / "alerts.jsonl").append(make_alert(message=CONTROLS))
    assert path.read_text()[:-1].isprintable()
    assert json.loads(path.read_text())["message"] == CONTROLS


def test_defanging_breaks_links_and_mentions_but_not_bins_or_addresses():
    assert (
        defang_text("<@U1> @here [a](http://b) WWW.c")
        == "< [@]U1> [@]here [a] (http[:]//b) WWW[.]c"
    )
    assert defang_text(plain := "n<0, n=[5, 20), to=a@example.org") == plain
