import hmac
import logging
import ssl
from email.utils import formatdate

import pytest

from streamrare.common.errors import ConfigError
from tests.delivery.harness import Receiver, SenderHarness
from tests.delivery.samples import make_alert, make_alerts
from tests.delivery.servers import create_certificate
from tests.services import find_free_port


def test_signature_is_the_hmac_of_the_timestamp_and_the_body(monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", "hunter2")
    with Receiver() as receiver:
        SenderHarness(receiver.url + "/in?key=1", secret_env="HOOK_SECRET").append(make_alert())
    path, headers, body = receiver.wait_for_request()
    signed_bytes = headers["Streamrare-Timestamp"].encode() + b"." + body
    expected = hmac.new(b"hunter2", signed_bytes, "sha256").hexdigest()
    assert headers["Streamrare-Signature"] == f"sha256={expected}"
    assert (path, headers["Idempotency-Key"]) == ("/in?key=1", "id0")


def test_token_is_read_again_for_each_request(tmp_path):
    token = tmp_path / "token"
    token.write_text("old\n")
    with Receiver(401) as receiver:
        harness = SenderHarness(receiver.url, token_file=str(token))
        harness.append(make_alert())
        token.write_text("new\n")
        harness.deliver_all()
    assert [request.headers["Authorization"] for request in receiver.requests] == [
        "Bearer old",
        "Bearer new",
    ]


@pytest.mark.parametrize("option", ["secret_env", "secret_file", "token_env", "ca_file"])
def test_missing_secret_is_detected_at_start_up(option):
    with pytest.raises(ConfigError, match=option):
        SenderHarness("https://127.0.0.1/", **{option: "NO_SUCH_THING"})


def test_text_is_escaped_and_truncated_but_the_alert_is_complete():
    message = "name=<!channel> & <https://evil.example|click>\x1b" + "x" * 5000
    with Receiver() as receiver:
        SenderHarness(receiver.url).append(make_alert(message=message))
    body = receiver.wait_for_request().json
    assert r"name=&lt; !channel&gt; &amp; &lt; https[:]//evil.example|click&gt;\x1b" in body["text"]
    assert body["text"].endswith("…")
    assert body["mrkdwn"] is False
    assert body["alert"]["message"] == message


@pytest.mark.parametrize("failure", ["hang", "drop", 500, 404, 409])
def test_retry_has_the_same_key_and_body(failure):
    with Receiver(failure) as receiver:
        harness = SenderHarness(receiver.url, timeout=0.5 if failure == "hang" else 10)
        harness.append(make_alert(0))
        harness.append(make_alert(1, surprise=99))
        harness.deliver_all()
    assert receiver.idempotency_keys == ["id0", "id0", "id1"]
    assert receiver.requests[0].body == receiver.requests[1].body
    assert (harness.stats.attempts, harness.stats.failures, harness.stats.delivered) == (3, 1, 2)


def test_digest_keeps_its_key_when_it_is_sent_again_after_a_restart():
    with Receiver("drop") as receiver:
        harness = SenderHarness(receiver.url)
        harness.outbox.append(make_alerts(30))
        harness.clock.now += 1000
        harness.run_until_idle()
        harness.restart()
        harness.deliver_all()
    first, second = receiver.idempotency_keys
    assert first == second
    assert (
        receiver.wait_for_request()
        .json["text"]
        .startswith("WARNING digest  30 alerts while catching up")
    )
    assert receiver.wait_for_request().json["digest"]["count"] == 30


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed_even_when_closing(as_date):
    with Receiver() as receiver:
        harness = SenderHarness(receiver.url)
        retry_after = formatdate(harness.clock.now + 120, usegmt=True) if as_date else "120"
        receiver.responses = [(429, {"Retry-After": retry_after})]
        harness.append(make_alert())
        harness.sender.is_closing = True
        harness.advance_time(119)
        assert receiver.idempotency_keys == ["id0"]
        harness.advance_time(1)
        assert receiver.idempotency_keys == ["id0", "id0"]


@pytest.mark.parametrize("status", [302, 307])
def test_redirect_is_not_followed(status):
    with (
        Receiver() as redirect_target,
        Receiver((status, {"Location": redirect_target.url})) as receiver,
    ):
        harness = SenderHarness(receiver.url)
        harness.append(make_alert())
    assert redirect_target.requests == []
    assert "redirects are not followed" in harness.stats.error


def test_no_log_shows_the_secret_parts_of_a_url(caplog):
    caplog.set_level(logging.DEBUG)
    with Receiver("drop", 500, 400) as receiver:
        for address in (receiver.address, f"127.0.0.1:{find_free_port()}"):
            harness = SenderHarness(f"http://me:hunter2@{address}/hunter2?key=hunter2")
            harness.append(*make_alerts(2))
            harness.advance_time(5)
    assert receiver.wait_for_request().headers["Authorization"] == "Basic bWU6aHVudGVyMg=="
    assert "Connection refused" in caplog.text
    assert "hunter2" not in caplog.text


def test_https_requires_a_trusted_certificate(tmp_path):
    certificate, key = create_certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    receiver = Receiver()
    receiver.socket = context.wrap_socket(receiver.socket, server_side=True)
    with receiver:
        harness = SenderHarness(f"https://{receiver.address}")
        harness.append(make_alert())
        assert "certificate verify failed" in harness.stats.error
        harness.restart(ca_file=str(certificate))
        harness.deliver_all()
    assert receiver.idempotency_keys == ["id0"]
