"""The JSON API of a running monitor."""

import json
import pickle
from collections import Counter

import msgspec
import pytest

from streamrare import Monitor
from streamrare.web import queries
from streamrare.web.query_service import QueryService
from tests.web.harness import VIOLATING_EVENT, BackgroundRun, make_alert, make_card_events


def get_alerts(run, query=""):
    return [entry["alert"] for entry in run.call_api(f"alerts?{query}").json["entries"]]


def test_listed_alerts_equal_the_delivered_alerts(tmp_path):
    with BackgroundRun(tmp_path) as run:
        run.process_events([*make_card_events(5000), VIOLATING_EVENT])
        alerts = get_alerts(run)
        status = run.call_api("status").json
    assert [alert["seq"] for alert in alerts] == [5000]
    assert alerts == [json.loads(line) for line in run.alerts_path.read_text().splitlines()]
    assert (status["summary"]["events"], status["trouble"]) == (5001, None)


def test_alert_cursor_paginates_and_filters_apply(run):
    run.inject_alerts(
        [make_alert(1, "info"), make_alert(2, "critical", kind="change"), make_alert(3, items=())]
    )
    first = run.call_api("alerts?limit=2").json
    second = run.call_api(f"alerts?after={first['next']}").json
    assert [len(first["entries"]), first["more"], second["more"]] == [2, True, False]
    assert [entry["alert"]["seq"] for entry in second["entries"]] == [3]
    assert get_alerts(run, f"after={second['next']}") == []
    for query, expected in {
        "severity=warning": [2, 3],
        "kind=change": [2],
        "field=user": [1, 2],
    }.items():
        assert [alert["seq"] for alert in get_alerts(run, query)] == expected


def test_model_views_equal_a_brute_force_count(run):
    rare_events = [{"bin": "b99", "country": "c0", "till": "t7"}] * 8
    run.process_events([*rare_events, VIOLATING_EVENT])
    events = [*make_card_events(5000), *rare_events, VIOLATING_EVENT]

    def count_support(items):
        return sum(all(event[i["field"]] == i["value"] for i in items) for event in events)

    [dependency] = run.call_api("dependencies").json["rows"]
    assert (dependency["if_fields"], dependency["then_field"], dependency["count"]) == (
        ["bin"],
        "country",
        5009,
    )
    rules, border = run.call_api("rules").json, run.call_api("border").json
    assert rules["rows"]
    assert all(rule["count"] == count_support(rule["if"] + rule["then"]) for rule in rules["rows"])
    assert all(row["count"] == count_support(row["items"]) for row in border["rows"])
    a, b = border["rows"][0]["items"]
    assert (a["value"], b["value"]) == ("b1", "c2")
    assert border["rows"][0]["expected"] == pytest.approx(
        count_support([a]) * count_support([b]) / 5009
    )
    fields = run.call_api("fields").json["rows"]
    assert [(f["name"], f["role"]) for f in fields] == [
        (n, "category") for n in sorted(VIOLATING_EVENT)
    ]
    for field in fields:
        counts = Counter(event[field["name"]] for event in events)
        assert field["distinct"] == len(counts)
        assert field["top"] == [[value, counts[value]] for value, _ in field["top"]]
        assert [n for _, n in field["top"]] == [n for _, n in counts.most_common(5)]


def test_rules_implied_by_a_dependency_are_omitted(run):
    run.process_events([{"bin": "b99", "country": "c0", "till": "t7"}] * 12)
    reference = Monitor()
    reference.update(make_card_events(5000) + [{"bin": "b99", "country": "c0", "till": "t7"}] * 12)
    all_rules = {(rule.antecedent[0].field, rule.consequent[0].field) for rule in reference.rules()}
    listed_rules = {
        (r["if"][0]["field"], r["then"][0]["field"]) for r in run.call_api("rules").json["rows"]
    }
    assert all_rules - listed_rules == {("bin", "country")}


def test_queries_do_not_change_alerts(run):
    for path in queries.READ_QUERIES_BY_PATH:
        assert run.call_api(path).status == 200
    [explained] = run.call_api("explain", "POST", VIOLATING_EVENT).json["alerts"]
    run.process_events([VIOLATING_EVENT])
    [expected] = Monitor().update([*make_card_events(5000), VIOLATING_EVENT])
    assert get_alerts(run) == [explained] == [json.loads(msgspec.json.encode(expected))]


def test_silence_suppresses_alerts_until_it_is_deleted(tmp_path):
    with BackgroundRun(tmp_path) as run:
        run.process_events(make_card_events(5000))
        silence = {"field": "bin", "reason": "being migrated", "for": "1h"}
        added = run.call_api("silences", "POST", silence).json
        assert run.call_api("silences").json == [added]
        run.process_events([VIOLATING_EVENT])
        assert run.call_api(f"silences/{added['id']}", "DELETE").json == added
        assert run.call_api(f"silences/{added['id']}", "DELETE").status == 404
        run.process_events([*make_card_events(3000), {"bin": "b3", "country": "c5", "till": "t0"}])
        entries = run.call_api("alerts").json["entries"]
    assert [(e["alert"]["seq"], e["silenced"]) for e in entries] == [(5000, True), (8001, False)]
    assert [json.loads(line)["seq"] for line in run.alerts_path.read_text().splitlines()] == [8001]


def test_config_silence_is_listed_but_cannot_be_deleted(tmp_path):
    with BackgroundRun(tmp_path, silences=[{"kind": "change", "reason": "noisy"}]) as run:
        [listed] = run.call_api("silences").json
        response = run.call_api(f"silences/{listed['id']}", "DELETE")
    assert (listed["origin"], response.status) == ("config", 400)
    assert "config file" in response.json["error"]


def test_alerts_silences_and_timeline_persist_across_a_restart(tmp_path):
    state = str(tmp_path / "state")
    with BackgroundRun(tmp_path, state=state) as run:
        run.process_events([*make_card_events(5000), VIOLATING_EVENT])
        silence = run.call_api("silences", "POST", {"kind": "change", "reason": "noisy"}).json
        [entry] = run.call_api("alerts").json["entries"]
    with BackgroundRun(tmp_path, state=state) as run:
        run.inject_alerts([make_alert(7)])
        old, new = run.call_api("alerts").json["entries"]
        assert (old, new["number"]) == (entry, 2)
        assert run.call_api("silences").json == [silence]
        assert {point["events"] for point in run.call_api("timeline").json} == {0, 5001}


def test_each_group_has_its_own_views(tmp_path):
    north_events = [
        event | {"shop": "north"} for event in [*make_card_events(5000), VIOLATING_EVENT]
    ]
    with BackgroundRun(tmp_path, group_by="shop") as run:
        assert run.call_api("fields").status == 404
        run.process_events([*north_events, *[{"shop": "süd & co", "colour": "red"}] * 3])
        assert run.call_api("groups?limit=1").json == {
            "total": 2,
            "largest": [{"name": "north", "events": 5001}],
        }
        assert run.call_api("dependencies").json["group"] == "north"
        south_query = "group=s%C3%BCd+%26+co"
        assert [field["name"] for field in run.call_api(f"fields?{south_query}").json["rows"]] == [
            "colour"
        ]
        assert run.call_api(f"border?{south_query}").json["events"] == 3
        assert (len(get_alerts(run, "group=north")), get_alerts(run, south_query)) == (1, [])
        assert run.call_api("rules?group=west").status == 404


def test_no_response_contains_a_masked_value(tmp_path):
    options = {"fields": {"bin": {"mask": True}}}
    silences = [{"field": "bin", "value": "secret-b3", "reason": "from the config"}]
    violating_event = {"bin": "secret-b1", "country": "c2", "till": "t0"}
    with BackgroundRun(tmp_path, silences=silences, **options) as run:
        run.process_events(
            [event | {"bin": f"secret-{event['bin']}"} for event in make_card_events(5000)]
        )
        added = run.call_api(
            "silences", "POST", {"field": "bin", "value": "secret-b1", "reason": "x"}
        )
        responses = [added, run.call_api("explain", "POST", violating_event)]
        run.process_events([violating_event])
        responses += map(run.call_api, queries.READ_QUERIES_BY_PATH)
        assert [entry["silenced"] for entry in run.call_api("alerts").json["entries"]] == [True]
        assert run.call_api(f"silences/{added.json['id']}", "DELETE").status == 200
    assert {(response.status, b"secret-" in response.body) for response in responses} == {
        (200, False)
    }


def test_invalid_requests_get_an_error_message_and_the_run_continues(run):
    silence = {"field": "bin", "reason": "x"}
    for path, method, body, status, message in [
        ("alerts?limit=0", "GET", None, 400, "limit"),
        ("alerts?after=soon", "GET", None, 400, "after"),
        ("alerts?kinds=change", "GET", None, 400, "kinds"),
        ("fields?group=north", "GET", None, 404, "no groups"),
        ("nothing", "GET", None, 404, "status, alerts"),
        ("explain", "GET", None, 405, "use POST"),
        ("status", "POST", {}, 405, "use GET"),
        ("explain", "POST", b"", 400, "empty"),
        ("explain", "POST", b'{"bin": ', 400, "broken JSON"),
        ("explain", "POST", b'{"bin": "\xff"}', 400, "UTF-8"),
        ("explain", "POST", b"[" * 100_000, 400, "deep"),
        ("explain", "POST", 7, 400, "neither"),
        ("silences", "POST", b'{"reason": "\xff"}', 400, "UTF-8"),
        ("silences", "POST", [], 400, "object"),
        ("silences", "POST", {"reason": "x"}, 400, "every alert"),
        ("silences", "POST", silence | {"for": "soon"}, 400, "24h"),
        ("silences", "POST", silence | {"for": "99999999w"}, 400, "24h"),
        ("silences", "POST", silence | {"expires": "2001-01-01"}, 400, "has passed"),
        ("silences", "POST", silence | {"reason": "x" * 5000}, 400, "shorten"),
    ]:
        response = run.call_api(path, method, body)
        assert (path, response.status) == (path, status)
        assert message in response.json["error"]
    run.process_events([VIOLATING_EVENT])
    assert len(get_alerts(run)) == 1


def test_queries_and_responses_are_picklable(run):
    run.process_events([VIOLATING_EVENT])
    [query_service] = [observer for observer in run.observers if isinstance(observer, QueryService)]
    for query in [
        *(query_type() for query_type in queries.READ_QUERIES_BY_PATH.values()),
        queries.ExplainQuery(VIOLATING_EVENT),
    ]:
        response = query_service.run_query(pickle.loads(pickle.dumps(query)))
        assert pickle.loads(pickle.dumps(response)) == response
