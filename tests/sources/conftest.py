import json
import subprocess
from contextlib import closing

import pytest
from kafka import KafkaProducer

from tests.services import require_programs

PASSWORD = "correct-horse"


@pytest.fixture
def send_messages(kafka):
    """Return a function that sends each integer as {"n": integer}, and bytes or None unchanged."""

    def send_values(topic, values, partition=0, timestamps_ms=None, **options):
        with closing(KafkaProducer(bootstrap_servers=kafka.address, **options)) as producer:
            futures = [
                producer.send(
                    topic,
                    json.dumps({"n": value}).encode() if isinstance(value, int) else value,
                    key=b"key",
                    partition=partition,
                    timestamp_ms=timestamps_ms and timestamps_ms[index],
                )
                for index, value in enumerate(values)
            ]
            producer.flush()
            assert all(future.succeeded() for future in futures)

    return send_values


@pytest.fixture
def fast_metadata_refresh(monkeypatch):
    """Shorten the interval at which topic changes are detected."""
    monkeypatch.setattr("streamrare.sources.kafka.metadata.METADATA_REFRESH_SECONDS", 0.1)


@pytest.fixture(scope="session")
def tls_directory(tmp_path_factory):
    """Return a directory with a plain `openssl req -x509` CA and a server/client certificate."""
    require_programs("openssl", remedy="install it, as by `apt install openssl`")
    directory = tmp_path_factory.mktemp("keys")
    for command in (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -keyout ca-key.pem -out ca.pem",
        "req -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        " -keyout key.pem -out request.pem",
        "x509 -req -in request.pem -copy_extensions copy -CA ca.pem -CAkey ca-key.pem"
        " -CAcreateserial -out cert.pem",
        f"pkey -in key.pem -aes256 -passout pass:{PASSWORD} -out locked.pem",
    ):
        subprocess.run(
            ["openssl", *command.split()], cwd=directory, check=True, capture_output=True
        )
    key_and_certificate = (directory / "key.pem").read_text() + (directory / "cert.pem").read_text()
    (directory / "both.pem").write_text(key_and_certificate)
    (directory / "password").write_text(f"{PASSWORD}\n")
    return directory
