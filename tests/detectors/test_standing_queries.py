"""Standing queries."""

import random
import subprocess
import sys

import pytest

from streamrare import ConfigError, Item, Monitor
from streamrare.detectors import standing_queries

COMMON = {"name": "common", "method": "frequent", "every": 100}
COMMON |= {"parameters": {"min_count": 5, "max_size": 1}}


def create_monitor(*queries, **options):
    return Monitor(queries=list(queries), **({"window": 100, "slide": 100} | options))


def build_slide(**counts):
    """One window of events, with so many of each item."""
    baskets = [[name] for name, count in counts.items() for _ in range(count)]
    return baskets + [["rest"]] * (100 - len(baskets))


def list_new_patterns(alerts):
    return [alert.items[0].value if alert.items else alert.evidence["change"] for alert in alerts]


def test_the_first_result_is_quiet_and_what_enters_later_is_reported():
    monitor = create_monitor(COMMON | {"severity": "critical"})
    assert monitor.update(build_slide(a=9, b=4) * 2) == []
    [alert] = monitor.update(build_slide(a=9, b=6))
    assert alert.message == 'New in the query "common": item=b, count 6'
    assert (alert.seq, alert.severity, alert.items) == (299, "critical", (Item("item", "b"),))
    assert alert.evidence["pattern"]["count"] == 6


def test_a_pattern_that_oscillates_is_reported_once():
    monitor = create_monitor(COMMON)
    assert list_new_patterns(monitor.update((build_slide(b=4) + build_slide(b=5)) * 10)) == ["b"]
    assert monitor.summary().held["repeat"] == 9


def test_many_new_patterns_are_the_best_few_and_a_count():
    monitor = create_monitor(COMMON)
    *individual_alerts, bulk_alert = monitor.update(
        build_slide() + build_slide(**{f"i{n}": n for n in range(5, 14)})
    )
    assert list_new_patterns(individual_alerts) == ["i13", "i12", "i11"]
    assert bulk_alert.message == (
        '9 patterns are new in the query "common". Beside the 3 just told, the most notable is'
        " item=i10, count 10"
    )
    assert monitor.summary().held["flood"] == 6


def test_constant_churn_is_no_flood():
    monitor = create_monitor(COMMON)
    churn = [
        event for era in range(100) for event in build_slide(**{f"i{era}.{n}": 5 for n in range(9)})
    ]
    assert list_new_patterns(monitor.update(churn))[3:] == ["many entered"] * 3 + ["flood"]


def test_a_query_at_its_limit_is_reported_once_and_recovers(monkeypatch):
    monkeypatch.setattr(standing_queries, "MAX_RESULTS", 3)
    monitor = create_monitor(COMMON)
    [alert] = monitor.update(build_slide() + build_slide(a=5, b=5, c=5, d=5) * 3)
    assert "more than 3 patterns" in alert.message
    assert list_new_patterns(monitor.update(build_slide(a=5))) == ["a"]


def test_what_is_known_is_bounded(monkeypatch):
    monkeypatch.setattr(standing_queries, "MAX_KNOWN_PATTERNS", 20)
    monitor = create_monitor(COMMON)
    monitor.update([event for era in range(60) for event in build_slide(**{f"i{era}": 5})])
    [detector] = monitor.detectors.instances["standingquery"].values()
    assert len(detector.known_hashes) == 20


def test_new_bins_are_no_new_patterns():
    monitor = create_monitor(COMMON | {"every": 1000}, window=1000)
    amounts = [
        {"amount": random.Random(n).expovariate(1) * (1 if n < 3000 else 50)} for n in range(8000)
    ]
    alerts = [a for a in monitor.update(amounts) if "query" in a.evidence]
    assert monitor.summary().held["explained"] > 3
    assert {alert.seq for alert in alerts} <= {3999}


@pytest.mark.parametrize(
    ("later_queries", "expected"),
    [
        ([COMMON], ["b", "c"]),
        ([COMMON | {"severity": "critical", "every": 50}], ["b", "c"]),
        ([COMMON | {"parameters": {"min_count": 4, "max_size": 1}}], ["c"]),
        ([COMMON, COMMON | {"name": "added"}], ["b", "c", "c"]),
        ([], []),
    ],
    ids=["same", "new severity", "changed", "added", "removed"],
)
def test_after_a_restart(later_queries, expected):
    monitor = create_monitor(COMMON)
    monitor.update(build_slide(a=5))
    monitor = Monitor.restore(monitor.snapshot(), create_monitor(*later_queries).settings)
    assert (
        list_new_patterns(monitor.update(build_slide(a=5, b=5) + build_slide(a=5, c=5))) == expected
    )
    assert len(monitor.detectors.dump_state()["instances"].get("standingquery", {})) == len(
        later_queries
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "frequnt"}, "query 'common': unknown method 'frequnt'; did you mean"),
        ({"parameters": {"min_cuont": 3}}, "did you mean 'min_count'"),
        ({"parameters": {"degree": 2}}, "frequent does not use degree"),
        ({"method": "risk-score", "parameters": {}}, "risk-score needs label"),
        ({"method": "unexpected-sequences", "parameters": {}}, r"needs a \[\[beliefs"),
    ],
)
def test_an_invalid_query_names_the_error(change, message):
    with pytest.raises(ConfigError, match=message):
        create_monitor(COMMON | change)


def get_import_log(program, *arguments):
    command = [sys.executable, "-X", "importtime", *program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False).stderr


def test_check_finds_a_wrong_query_without_the_engine(tmp_path):
    (config := tmp_path / "c.toml").write_text('[[queries]]\nname = "q"\nmethod = "risk-score"')
    import_log = get_import_log(["-m", "streamrare"], "check", str(config))
    assert "query 'q': risk-score needs label" in import_log
    assert "numba" not in import_log


def test_a_monitor_without_checks_imports_none_of_their_code():
    import_log = get_import_log(["-c", "import streamrare.monitor as m; m.Monitor().snapshot()"])
    assert "streamrare.alerting.policy" in import_log
    for name in (
        "detectors.sequences",
        "detectors.relations",
        "detectors.standing",
        "equations.eigen",
    ):
        assert name not in import_log
