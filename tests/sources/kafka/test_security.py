"""A dedicated broker, with one listener for SASL over TLS and one for client certificates."""

import logging
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, KafkaProducer
from kafka.admin import ScramMechanism, UserScramCredentialUpsertion

from streamrare.common.errors import InputError
from streamrare.config.kafka import KafkaSettings
from streamrare.config.run import RunConfig
from streamrare.config.sinks import SinkSettings
from streamrare.runtime.application import run_watch
from tests.runtime.events import append_events, build_incident_events
from tests.services import Kafka, find_free_port
from tests.sources.conftest import PASSWORD
from tests.sources.helpers import get_events, read_batches

MODULES = "org.apache.kafka.common.security"


@pytest.fixture(scope="module")
def urls(tls_directory, tmp_path_factory):
    addresses = {name: f"127.0.0.1:{find_free_port()}" for name in ("login", "mutual")}
    properties = {
        "listener.security.protocol.map": "CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
        "LOGIN:SASL_SSL,MUTUAL:SSL",
        "listeners": ",".join(f"{name.upper()}://{address}" for name, address in addresses.items()),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": tls_directory / "both.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": tls_directory / "ca.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.login.plain.sasl.jaas.config": f"{MODULES}.plain.PlainLoginModule "
        f'required user_monitor="{PASSWORD}";',
        "listener.name.login.scram-sha-512.sasl.jaas.config": f"{MODULES}.scram.ScramLoginModule "
        "required;",
    }
    with Kafka(tmp_path_factory.mktemp("secure-kafka"), properties) as broker:
        with closing(KafkaAdminClient(bootstrap_servers=broker.address)) as admin:
            user = UserScramCredentialUpsertion(
                "monitor", ScramMechanism.SCRAM_SHA_512, PASSWORD, iterations=4096
            )
            admin.alter_user_scram_credentials([user])
        with closing(KafkaProducer(bootstrap_servers=broker.address)) as producer:
            producer.send("payments", b'{"n":1}').get(30)
            producer.partitions_for("alerts")  # This creates the topic.
        yield {name: f"kafka://{address}/payments" for name, address in addresses.items()}


def build_sasl_settings(tls_directory, mechanism="PLAIN", **settings):
    defaults = {"ca_file": str(tls_directory / "ca.pem"), "password_env": "TEST_PASSWORD"}
    return KafkaSettings(sasl_mechanism=mechanism, username="monitor", **defaults | settings)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_sasl_over_tls_works_and_the_password_is_not_logged(
    urls, tls_directory, mechanism, monkeypatch, caplog
):
    monkeypatch.setenv("TEST_PASSWORD", PASSWORD)
    caplog.set_level(logging.DEBUG)
    settings = build_sasl_settings(tls_directory, mechanism, group=mechanism)
    assert get_events(read_batches(urls["login"], kafka=settings, until_end=True)) == [{"n": 1}]
    assert PASSWORD not in caplog.text


def test_a_client_certificate_with_an_encrypted_key_works(urls, tls_directory):
    settings = KafkaSettings(
        ca_file=str(tls_directory / "ca.pem"),
        cert_file=str(tls_directory / "cert.pem"),
        key_file=str(tls_directory / "locked.pem"),
        key_password_file=str(tls_directory / "password"),
    )
    assert get_events(read_batches(urls["mutual"], kafka=settings, until_end=True)) == [{"n": 1}]


def test_alerts_are_sent_with_sasl_over_tls(urls, tls_directory, monkeypatch, tmp_path):
    monkeypatch.setenv("TEST_PASSWORD", PASSWORD)
    topic, source = urls["login"].replace("payments", "alerts"), tmp_path / "events.jsonl"
    config = RunConfig(to=(topic,), kafka=build_sasl_settings(tls_directory, "SCRAM-SHA-512"))
    assert run_watch(str(append_events(source, build_incident_events())), config).undelivered == {}
    [alert] = get_events(
        read_batches(topic, kafka=build_sasl_settings(tls_directory), until_end=True)
    )
    assert "bin=b1 had country=c1" in alert["message"]


def test_a_wrong_password_is_rejected(urls, tls_directory, monkeypatch):
    monkeypatch.setenv("TEST_PASSWORD", "wrong")
    monkeypatch.setattr("streamrare.sources.kafka.metadata.CONNECT_TIMEOUT_SECONDS", 0.5)
    with pytest.raises(InputError, match="password"):
        read_batches(urls["login"], kafka=build_sasl_settings(tls_directory), until_end=True)


def test_a_broker_with_an_unknown_certificate_is_not_trusted(urls, tls_directory, monkeypatch):
    monkeypatch.setenv("TEST_PASSWORD", PASSWORD)
    monkeypatch.setattr("streamrare.sources.kafka.metadata.CONNECT_TIMEOUT_SECONDS", 2)
    with pytest.raises(InputError, match="TLS certificate verify failed: unable to get local"):
        read_batches(
            urls["login"],
            kafka=build_sasl_settings(tls_directory, ca_file=None, tls=True),
            until_end=True,
        )


def test_a_missing_client_certificate_is_named_in_the_error(urls, tls_directory, monkeypatch):
    monkeypatch.setattr("streamrare.sources.kafka.metadata.CONNECT_TIMEOUT_SECONDS", 2)
    with pytest.raises(InputError, match="requires a TLS client certificate"):
        read_batches(
            urls["mutual"],
            kafka=KafkaSettings(ca_file=str(tls_directory / "ca.pem")),
            until_end=True,
        )


def test_a_sink_reports_an_untrusted_certificate(urls, tmp_path, caplog):
    sink = SinkSettings(to=urls["mutual"].replace("payments", "alerts"), timeout=1)
    config = RunConfig(sinks=(sink,), kafka=KafkaSettings(tls=True), drain_timeout=2)
    assert run_watch(
        str(append_events(tmp_path / "events.jsonl", build_incident_events())), config
    ).undelivered
    assert "TLS certificate verify failed" in caplog.text
