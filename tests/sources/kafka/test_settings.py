import msgspec
import pytest

from streamrare.common.errors import ConfigError
from streamrare.config.kafka import KafkaSettings, parse_kafka_url

SASL_SETTINGS = {"sasl_mechanism": "PLAIN", "username": "monitor"}


def test_a_location_names_servers_and_topics():
    location = parse_kafka_url("kafka://a.example:9092,[::1]:9093/pay.eu,logins,pay.eu")
    assert location == (("a.example:9092", "[::1]:9093"), ("pay.eu", "logins"))
    assert str(location) == "kafka://a.example:9092,[::1]:9093/pay.eu,logins"


@pytest.mark.parametrize("rest", ["a/t", "a:1", "a:1/", ":1/t", "a:70000/t", "a:1/t,", "a:1/t/u"])
def test_an_invalid_location_is_quoted_in_the_error(rest):
    with pytest.raises(ConfigError, match=f"^kafka://{rest}: "):
        parse_kafka_url(f"kafka://{rest}")


def test_a_password_in_a_location_is_rejected_and_not_echoed():
    with pytest.raises(ConfigError) as error:
        parse_kafka_url("kafka://me:hunter2@a:1/t")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"password": "x"}, "unknown field"),
        ({"group": ""}, "group is empty"),
        (SASL_SETTINGS, "SASL needs"),
        ({"password_env": "X"}, "SASL needs"),
        (SASL_SETTINGS | {"password_env": "X", "password_file": "x"}, "not both"),
        ({"key_file": "key.pem"}, "needs its cert_file"),
    ],
)
def test_an_invalid_table_is_rejected(table, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        msgspec.convert(table, KafkaSettings)


def test_a_password_is_read_from_its_file_and_never_shown(tmp_path):
    (tmp_path / "secret").write_text("hunter2\n")
    settings = KafkaSettings(**SASL_SETTINGS, password_file=str(tmp_path / "secret"), tls=True)
    options = settings.build_client_options()
    assert (options["security_protocol"], options["sasl_plain_password"]) == ("SASL_SSL", "hunter2")
    assert "hunter2" not in repr((settings, options))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (SASL_SETTINGS | {"password_env": "STREAMRARE_TEST_UNSET"}, "password_env: .* not set"),
        (SASL_SETTINGS | {"password_file": "absent"}, "password_file absent: No such file"),
        ({"ca_file": "absent"}, "ca_file absent: No such file"),
        ({"cert_file": "absent"}, "cert_file absent: No such file"),
    ],
)
def test_a_missing_secret_or_certificate_is_named(table, message):
    with pytest.raises(ConfigError, match=message):
        KafkaSettings(**table).build_client_options()
