"""The alerting rules and the Grafana dashboard, with real Kafka, Prometheus and Alertmanager."""

import json
import math
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.delivery.harness import Receiver
from tests.delivery.servers import Alertmanager
from tests.metrics.harness import parse_samples
from tests.runtime.events import build_incident_events
from tests.runtime.pipeline import KafkaPipeline
from tests.services import Prometheus, find_free_port, http_get, require_programs

SERVICES_DIRECTORY = Path(__file__).parents[2] / "services"
RULES_PATH = SERVICES_DIRECTORY / "prometheus" / "streamrare.rules.yml"
DASHBOARD = json.loads((SERVICES_DIRECTORY / "grafana" / "streamrare.json").read_text())
VARIABLES = {"$job": "streamrare", "$instance": ".+", "$__rate_interval": "5m", "$__range": "1h"}


def run_promtool(*arguments, **options):
    require_programs("promtool", remedy="install it, as by `apt install prometheus`")
    process = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr


def list_dashboard_queries():
    targets = (target for panel in DASHBOARD["panels"] for target in panel.get("targets", ()))
    return [re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], target["expr"]) for target in targets]


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def test_alerts_and_faults_reach_the_receiver_and_every_panel_has_data(
    kafka, admin, new_topic, tmp_path, stack
):
    def reject_violations(request):
        return 400 if request.json["alert"]["kind"] == "violation" else 200

    receiver = stack.enter_context(Receiver())
    rejecting_sink = stack.enter_context(Receiver(default_response=reject_violations))
    alertmanager = Alertmanager(tmp_path / "alertmanager")
    address = f"127.0.0.1:{find_free_port()}"
    alertmanager.set_webhook(receiver.url)
    stack.enter_context(alertmanager)
    prometheus = Prometheus(tmp_path / "prometheus", [address], [alertmanager.address])
    stack.enter_context(prometheus)
    pipeline = stack.enter_context(KafkaPipeline(kafka, admin, new_topic, tmp_path))
    sinks = ["--to", f"alertmanager+http://{alertmanager.address}", "--to", rejecting_sink.url]
    daemon = pipeline.start("--listen", address, *sinks, "--min-severity", "warning")

    daemon.wait_until(lambda: prometheus.query("streamrare_ready") == [1])
    *normal_events, violating_event = build_incident_events()
    pipeline.feed(events=normal_events)
    daemon.wait_until(
        lambda: prometheus.query("streamrare_lag_records + streamrare_events_total") == [12_000]
    )
    pipeline.feed(events=[violating_event])
    daemon.wait_until(
        lambda: "a sink is down or rejects" in http_get(f"http://{address}/readyz")[1]
    )
    # The rejecting sink accepts this event's alert.
    pipeline.feed(events=[normal_events[-1] | {"channel": "fax"}])

    def get_received_summaries():
        alerts = (alert for request in receiver.requests for alert in request.json["alerts"])
        return {alert["labels"]["alertname"]: alert["annotations"]["summary"] for alert in alerts}

    daemon.wait_until(lambda: len(get_received_summaries()) == 3)
    assert "bin=b1 had country=c1" in get_received_summaries()["StreamrareViolation"]
    assert "though it accepts others" in get_received_summaries()["StreamrareAlertsRefused"]

    daemon.wait_until(lambda: prometheus.query("streamrare_dependency_strength"))
    results = {query: prometheus.query(query) for query in list_dashboard_queries()}
    assert len(results) > 30
    assert [q for q, values in results.items() if not values or any(map(math.isnan, values))] == []

    assert [http_get(f"http://{address}/{path}")[0] for path in ("healthz", "readyz")] == [200, 200]
    _, exposition = http_get(f"http://{address}/metrics")
    run_promtool("check", "metrics", input=exposition)
    exported = {key[0] for key in parse_samples(exposition)} | {"detector_errors_total"}
    assert set(re.findall(r"\bstreamrare_(\w+)", RULES_PATH.read_text())) <= exported

    standby_address = f"127.0.0.1:{find_free_port()}"
    standby = pipeline.start("--listen", standby_address, state="standby")
    standby.wait_for_log("standing by")
    standby.wait_until(lambda: "standing by" in http_get(f"http://{standby_address}/readyz")[1])
    statuses = [http_get(f"http://{standby_address}/{path}")[0] for path in ("healthz", "readyz")]
    assert statuses == [200, 503]


def test_every_rule_fires_in_its_unit_tests():
    tests_path = RULES_PATH.with_name("streamrare.test.yml")
    run_promtool("test", "rules", tests_path)
    names = re.findall(r"alert: (\w+)", RULES_PATH.read_text())
    assert [name for name in names if name not in tests_path.read_text()] == []


def test_grafana_panels_tile_the_grid_without_overlap():
    cells = [
        (x, y)
        for box in (panel["gridPos"] for panel in DASHBOARD["panels"])
        for x in range(box["x"], box["x"] + box["w"])
        for y in range(box["y"], box["y"] + box["h"])
    ]
    assert len(cells) == len(set(cells)) == 24 * (max(y for _, y in cells) + 1)
