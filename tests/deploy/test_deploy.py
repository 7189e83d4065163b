"""The files under deploy/, validated with their own tools. No container or unit is started."""

import json
import os
import runpy
import shlex
import shutil
import subprocess
from base64 import b64decode
from itertools import islice
from pathlib import Path

import pytest
import yaml

from streamrare import demo
from streamrare.cli import streamrare
from streamrare.cli.options import load_config
from streamrare.config.run import RunConfig
from streamrare.model.itemsets import count_trie

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm" / "streamrare"
REQUIRED_VALUES = "--set=source=kafka://broker:9092/payments,image.repository=streamrare"
OPTIONAL_VALUES = (
    "--set=replicas=2,secrets.token=dashboard,secrets.env={login},secrets.files={ca},"
    "serviceMonitor.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true"
)


def run_tool(program, *arguments, status=0, **options):
    """Run `program`. Skip if it is missing, even in CI, since Debian lacks Helm and Compose 2."""
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    result = subprocess.run([program, *arguments], capture_output=True, text=True, **options)
    assert bool(result.returncode) == bool(status), result.stdout + result.stderr
    return result


def load_command_config(arguments, files):
    """Validate a command line and return its config. `files` maps container to local paths."""
    for container_path, local_path in files.items():
        streamrare.main(["check", str(local_path)], standalone_mode=False)
        arguments = [argument.replace(container_path, str(local_path)) for argument in arguments]
    name, *rest = arguments
    with streamrare.commands[name].make_context(name, rest) as context:
        options = {
            k: v for k, v in context.params.items() if k in ("config", *RunConfig.__struct_fields__)
        }
        return load_config(RunConfig, options)


def render_chart(*values):
    documents = yaml.safe_load_all(
        run_tool("helm", "template", "pay", CHART, REQUIRED_VALUES, *values).stdout
    )
    return {(doc["kind"], doc["metadata"]["name"]): doc for doc in documents if doc}


def test_the_chart_passes_lint():
    run_tool("helm", "lint", "--strict", CHART, REQUIRED_VALUES, OPTIONAL_VALUES)


def test_the_chart_runs_a_valid_command_with_its_state_on_the_volume(tmp_path):
    objects = render_chart()
    (config := tmp_path / "c.toml").write_text(
        objects["ConfigMap", "pay-streamrare"]["data"]["streamrare.toml"]
    )
    pod = objects["StatefulSet", "pay-streamrare"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    settings = load_command_config(container["args"], {"/etc/streamrare/streamrare.toml": config})
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert Path(settings.state).parent == Path(mounts["state"])
    assert settings.listen == f"0.0.0.0:{container['ports'][0]['containerPort']}"
    user = pod["securityContext"]["runAsUser"]
    assert f"\nUSER {user}:" in (DEPLOY / "Dockerfile").read_text()


def get_environment_secrets(objects):
    pod = objects["StatefulSet", "pay-streamrare"]["spec"]["template"]["spec"]
    return [source["secretRef"]["name"] for source in pod["containers"][0]["envFrom"]]


def test_replicas_share_a_generated_masking_key_that_is_never_replaced():
    objects = render_chart(OPTIONAL_VALUES)
    assert get_environment_secrets(objects) == ["pay-streamrare-mask-key", "login"]
    secret = objects["Secret", "pay-streamrare-mask-key"]
    assert len(b64decode(secret["data"]["STREAMRARE_MASK_KEY"])) == 64
    assert secret["immutable"]
    assert secret["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}


def test_the_chart_generates_no_masking_key_if_one_is_named():
    objects = render_chart("--set=secrets.maskKey=own")
    assert get_environment_secrets(objects) == ["own"]
    assert "Secret" not in {kind for kind, _ in objects}


def test_standbys_do_not_block_updates_and_are_scraped_once():
    objects = render_chart(OPTIONAL_VALUES)
    assert objects["StatefulSet", "pay-streamrare"]["spec"]["updateStrategy"]["type"] == "OnDelete"
    selector = objects["ServiceMonitor", "pay-streamrare"]["spec"]["selector"]["matchLabels"]
    services = (service for (kind, _), service in objects.items() if kind == "Service")
    (scraped,) = (
        service for service in services if selector.items() <= service["metadata"]["labels"].items()
    )
    assert scraped["spec"]["publishNotReadyAddresses"]


def test_the_chart_includes_the_rules_and_the_dashboard():
    objects, services = render_chart(OPTIONAL_VALUES), ROOT / "services"
    rules = yaml.safe_load((services / "prometheus" / "streamrare.rules.yml").read_text())
    assert objects["PrometheusRule", "pay-streamrare"]["spec"] == rules
    dashboard = objects["ConfigMap", "pay-streamrare-dashboard"]["data"]["streamrare.json"]
    assert json.loads(dashboard) == json.loads((services / "grafana/streamrare.json").read_text())


@pytest.mark.parametrize(
    ("value", "expected_error"),
    [("source=", "set source"), ("replica=2", "replica"), ("source=x", "source")],
)
def test_the_chart_rejects_invalid_values(value, expected_error):
    assert (
        expected_error
        in run_tool("helm", "template", CHART, REQUIRED_VALUES, "--set", value, status=1).stderr
    )


def render_compose_file(status=0, **variables):
    if run_tool("docker-compose", "version", "--short").stdout.startswith("1."):
        pytest.skip("needs Compose 2")
    file = ["--file", DEPLOY / "compose" / "compose.yaml", "--env-file", os.devnull]
    env = {"PATH": os.environ["PATH"]} | variables
    return run_tool("docker-compose", *file, "config", "--format", "json", status=status, env=env)


COMPOSE_SECRETS = {"STREAMRARE_TOKEN": "token", "STREAMRARE_MASK_KEY": "key"}


@pytest.mark.parametrize("missing", COMPOSE_SECRETS)
def test_the_stack_has_no_default_secret(missing):
    variables = {name: value for name, value in COMPOSE_SECRETS.items() if name != missing}
    assert missing in render_compose_file(status=1, **variables).stderr


def test_the_host_cannot_reach_a_service_that_stores_events_without_authentication():
    stack = json.loads(render_compose_file(**COMPOSE_SECRETS).stdout)
    assert stack["services"]["streamrare"]["environment"] == COMPOSE_SECRETS
    assert stack["networks"]["backend"]["internal"]
    for name in "kafka", "alertmanager":
        service = stack["services"][name]
        assert (list(service["networks"]), service.get("ports")) == (["backend"], None)


def test_the_stack_publishes_only_on_loopback_and_runs_valid_commands():
    services = json.loads(render_compose_file(**COMPOSE_SECRETS).stdout)["services"]
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 3
    volumes = (volume for service in services.values() for volume in service.get("volumes", ()))
    files = {bind["target"]: Path(bind["source"]) for bind in volumes if bind["type"] == "bind"}
    assert [path for path in files.values() if not path.exists()] == []
    config = {"/etc/streamrare.toml": files["/etc/streamrare.toml"]}
    assert load_command_config(services["streamrare"]["command"], config).listen == "0.0.0.0:8080"
    load_command_config(services["feed"]["command"], {})


def test_the_unit_is_valid_sandboxed_and_runs_a_valid_command(tmp_path):
    text = (DEPLOY / "systemd" / "streamrare@.service").read_text()
    unit = tmp_path / "streamrare@payments.service"
    unit.write_text(
        text.replace("/opt/streamrare/bin/streamrare", str(DEPLOY / "install/launcher"))
    )
    assert unit.name not in run_tool("systemd-analyze", "verify", unit).stderr
    run_tool("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)
    (line,) = (line for line in text.splitlines() if line.startswith("ExecStart="))
    config = {"/etc/streamrare/%i.toml": DEPLOY / "systemd" / "payments.toml"}
    assert load_command_config(shlex.split(line)[1:], config).state == "%S/streamrare/%i"


def test_the_unit_requires_a_secrets_file_that_is_private_and_stable(tmp_path):
    unit = (DEPLOY / "systemd" / "streamrare@.service").read_text()
    assert "\nEnvironmentFile=/etc/streamrare/%i.secrets\n" in unit
    (path := tmp_path / "payments.secrets").write_text("STREAMRARE_TOKEN=an-existing-token")
    run_tool(DEPLOY / "install" / "create-secrets", path)
    content = path.read_text()
    run_tool(DEPLOY / "install" / "create-secrets", path)
    assert path.read_text() == content
    variables = dict(line.split("=") for line in content.splitlines())
    assert variables["STREAMRARE_TOKEN"] == "an-existing-token"
    assert len(bytes.fromhex(variables["STREAMRARE_MASK_KEY"])) == 32
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_launcher_sets_a_fixed_target_cpu(tmp_path):
    venv, launcher = tmp_path / "streamrare-venv", tmp_path / "bin" / "streamrare"
    for directory in venv / "bin", launcher.parent:
        directory.mkdir(parents=True)
    shutil.copy(DEPLOY / "install" / "launcher", launcher)
    shutil.copy(DEPLOY / "install" / "environment", venv)
    (venv / "bin" / "streamrare").symlink_to(shutil.which("printenv"))
    assert run_tool(launcher, "NUMBA_CPU_NAME").stdout in ("x86-64-v2\n", "generic\n")


def test_the_precompile_script_runs_and_loads_kernels():
    script = runpy.run_path(str(DEPLOY / "install" / "precompile.py"))
    script["compile_kernels"](list(islice(demo.generate_payments(), 3000)))
    assert count_trie.collect_minimal_rare.signatures
