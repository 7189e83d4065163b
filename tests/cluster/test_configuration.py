"""Validation before connecting to a cluster, and the contents of a worker's assignment."""

import os
import pickle
import sys
import tomllib
from contextlib import redirect_stdout
from pathlib import Path

import lz4.frame
import pytest
import yaml

from streamrare.cluster import ray_client
from streamrare.cluster.actors import ClusterError
from streamrare.cluster.checkpoints import CheckpointDirectory
from streamrare.cluster.configs import build_cluster_config, build_driver_config
from streamrare.cluster.distributed_mining.files import partition_files, resolve_input_files
from streamrare.cluster.run_context import DriverState, RunContext
from streamrare.cluster.secrets import WorkerKeyPair, encrypt_for_worker
from streamrare.common.errors import ConfigError, InputError
from streamrare.config.commands import MineConfig
from streamrare.config.parsing import parse_config
from streamrare.config.run import RunConfig
from streamrare.delivery.result_writer import write_stdout
from streamrare.sources.kafka.partitions import PartitionBounds, PartitionId
from tests.services import find_free_port

TOPIC = "kafka://127.0.0.1:9/payments"
WEBHOOK_URL = "https://chat.example/hooks/s3cr3t-path"


def build_context(**settings):
    return RunContext(TOPIC, build_cluster_config(parse_config(RunConfig, settings), TOPIC), print)


def build_assignment(**settings):
    return build_context(**settings).build_assignment(
        PartitionId("payments", 0, "id"), PartitionBounds(0, 0)
    )


@pytest.mark.parametrize("address", ["", "local", "auto", "ray://head:10001", "head", "head:0"])
def test_ray_accepts_only_a_host_and_port(address):
    with pytest.raises(ConfigError, match="HOST:PORT of a running cluster"):
        parse_config(RunConfig, {"ray": address})


def test_a_closed_port_fails_immediately():
    with pytest.raises(ClusterError, match="Connection refused; give the address of the head"):
        ray_client.connect_to_ray(f"127.0.0.1:{find_free_port()}").__enter__()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(ray_client, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[ray\]'"):
        ray_client.require_ray_extra()


@pytest.mark.parametrize(
    ("location", "settings", "expected_message"),
    [
        ("events.jsonl", {}, "give it a kafka:// source"),
        (TOPIC, {"learn": "-"}, "cannot read standard input"),
        (TOPIC, {"learn": "old.jsonl", "group_by": "shop"}, "every group of the history"),
    ],
)
def test_settings_that_workers_do_not_support_are_rejected(location, settings, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        build_cluster_config(parse_config(RunConfig, settings), location)


def test_a_password_in_the_state_url_is_rejected_and_not_quoted():
    with pytest.raises(ConfigError, match="takes no password") as raised:
        build_context(state="file://user:hunter2@/shared")
    assert "hunter2" not in str(raised.value)


def test_rate_limited_sinks_belong_only_to_the_driver():
    sinks = [{"to": WEBHOOK_URL, "min_severity": "info"}, {"to": "kafka://127.0.0.1:9/alerts"}]
    assignment = build_assignment(sinks=sinks)
    assert [sink.kind for sink in assignment.config.all_sinks] == ["kafka"]
    assert assignment.config.monitor_settings.min_severity == "info"
    assert b"s3cr3t" not in pickle.dumps(assignment)
    assert [
        sink.to for sink in build_driver_config(parse_config(RunConfig, {"sinks": sinks})).all_sinks
    ] == [WEBHOOK_URL]


def test_records_are_not_forwarded_when_all_sinks_are_kafka():
    assert not build_assignment(to=["kafka://127.0.0.1:9/alerts"]).should_forward_records
    assert build_assignment().should_forward_records


def test_passwords_reach_a_worker_only_encrypted(tmp_path, monkeypatch):
    (path := tmp_path / "password").write_text("hunter2\n")
    login = {"sasl_mechanism": "PLAIN", "username": "monitor", "password_file": str(path)}
    assignment = build_assignment(kafka=login)
    key_pair = WorkerKeyPair()
    ciphertext = encrypt_for_worker(assignment, key_pair.public_key)
    assert b"hunter2" not in ciphertext
    assert "hunter2" not in repr(assignment)
    path.unlink()  # The worker's node has no such file.
    decrypted = key_pair.decrypt(ciphertext)
    monkeypatch.setattr(os, "environ", decrypted.secrets.variables)
    assert decrypted.config.kafka.build_client_options()["sasl_plain_password"] == "hunter2"


def test_a_state_identifies_its_masking_key_and_does_not_contain_it(tmp_path, monkeypatch):
    def resolve_key(home, state):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / home))
        return build_context(state=str(tmp_path / state)).masking_key

    configured_key = resolve_key("first", "with a given key")
    monkeypatch.delenv("STREAMRARE_MASK_KEY")
    user_key = resolve_key("first", "shared")
    assert resolve_key("first", "shared") == user_key != resolve_key("second", "another")
    for state in "shared", "with a given key":
        with pytest.raises(ConfigError, match="a key that is missing"):
            resolve_key("second", state)
    assert not find_stored_keys(tmp_path, configured_key, user_key)


def find_stored_keys(directory, *keys):
    files = [lz4.frame.decompress(path.read_bytes()) for path in directory.rglob("*.checkpoint")]
    return {key for key in keys if any(key in data for data in files)}


def test_a_plaintext_key_of_format_3_is_encrypted_with_the_given_key(tmp_path, monkeypatch):
    state, old_key = str(tmp_path / "state"), bytes(range(32))
    name = build_context(state=state).config.name or ""
    CheckpointDirectory(DriverState, state, name, "driver").save(9, DriverState(9, old_key))
    with monkeypatch.context() as patch:
        patch.delenv("STREAMRARE_MASK_KEY")
        patch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
        assert build_context(state=state).masking_key == old_key
        assert find_stored_keys(tmp_path, old_key)
    assert (
        build_context(state=state).masking_key == build_context(state=state).masking_key == old_key
    )
    assert not find_stored_keys(tmp_path, old_key)


def test_files_are_partitioned_in_order_and_by_size(tmp_path):
    for name, size in zip("abcde", (100, 100, 100, 0, 290), strict=True):
        (tmp_path / f"{name}.csv").write_text("x" * size)
    files = resolve_input_files([str(tmp_path / "*.csv"), str(tmp_path / "a.csv")], MineConfig())
    assert ["".join(path.stem for path in group) for group in partition_files(files, 2)] == [
        "abc",
        "de",
    ]
    with pytest.raises(InputError, match="no such file"):
        resolve_input_files([str(tmp_path / "*.jsonl")], MineConfig())


@pytest.mark.parametrize(
    "settings", [{"window": 1000}, {"key": "id"}, {"basket_by": "order"}, {"group_by": "shop"}]
)
def test_settings_that_span_files_are_rejected(settings):
    with pytest.raises(ConfigError, match="files"):
        resolve_input_files([__file__], parse_config(MineConfig, settings))


def test_the_kuberay_example_has_a_config_that_workers_can_run():
    example = Path(__file__).parents[2] / "deploy/kuberay/rayjob.yaml"
    parts = {part["kind"]: part for part in yaml.safe_load_all(example.read_text())}
    config = parse_config(RunConfig, tomllib.loads(parts["ConfigMap"]["data"]["streamrare.toml"]))
    assert build_cluster_config(config, TOPIC).kafka.group == "streamrare.payments"
    cluster = parts["RayJob"]["spec"]["rayClusterSpec"]
    for group in cluster["headGroupSpec"], *cluster["workerGroupSpecs"]:
        [container] = group["template"]["spec"]["containers"]
        assert config.state in [mount["mountPath"] for mount in container["volumeMounts"]]
    [head] = cluster["headGroupSpec"]["template"]["spec"]["containers"]
    variables = {variable["name"]: variable["value"] for variable in head["env"]}
    assert int(variables["RAY_JOB_STOP_WAIT_TIME_S"]) > 2 * config.drain_timeout


def test_ray_output_is_logged_and_results_reach_standard_output(capsys, caplog):
    with redirect_stdout(ray_client._StdoutLogger(sys.stdout)):
        print("\x1b[33m(raylet)\x1b[0m A worker\n died. Try this. Or that.")
        write_stdout(b"a result\n")
    assert capsys.readouterr().out == "a result\n"
    assert caplog.messages == ["ray: (raylet) A worker died"]
