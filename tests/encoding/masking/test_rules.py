"""Which values the masking rules treat as secrets."""

import random
import re
from base64 import b64encode
from pathlib import Path

import pytest

from streamrare.config.settings import Settings
from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.encoding.dictionary import ItemDictionary
from streamrare.encoding.masking.masker import MASK_PATTERN, Masker
from streamrare.encoding.masking.prefilter import may_contain_secret
from streamrare.encoding.masking.secret_patterns import replace_secrets
from streamrare.sources import open_source
from tests.encoding.masking.samples import CARD, JWT

STREAMS = Path(__file__).parents[4] / "shared" / "data" / "streams"
BASE64_CARD = b64encode(int(CARD).to_bytes(7)).decode()
PEM = "-----BEGIN RSA PRIVATE KEY-----\nbm90IGEga2V5\n-----END RSA PRIVATE KEY-----"

FULLY_MASKED = [
    ("password", "hunter2"),
    ("request.masterUserPassword", "abc"),
    ("NEW_PASSWORD2", "1234"),
    ("userpassword", "two words"),
    ("password.value", "hunter2"),
    ("password_hash", "$2b$12$abcdef"),
    ("db_pass", "hunter2"),
    ("password.string", "hunter2"),
    ("password.S", "hunter2"),
    ("password.old", "123"),
    ("NewImage.user.M.password.M.old.S", "hunter2"),
    ("password.$binary.base64", "aHVudGVyMg=="),
    ("fields.password.stringValue", "hunter2"),
    ("passwords.alice", "hunter2"),
    ("secret.data.database", "hunter2"),
    ("tokens.refresh", "k7f3a9c2e1d04b88"),
    ("api_keys.billing", "k7f3a9c2e1d04b88"),
    ("api.key", "abc123"),
    ("auth.pass", "123"),
    ("after.pass.string", "hunter2"),
    ("pin.$numberLong", "4821"),
    ("pin.N", "4821"),
    ("pin.code", "4821"),
    ("card.cvv.int", "123"),
    ("pin", "EtU="),
    ("otp", "B1vN"),
    ("client_secret", "s3cr3t"),
    ("SecretString", "s3cr3t"),
    ("credentials.secretAccessKey", "wJalrXUtn"),
    ("credentials.sessionToken", "IQoJb3JpZ2lu"),
    ("token", "abcdef"),
    ("headers.X-API-Key", "abc123"),
    ("apikey", "abc123"),
    ("headers.Authorization", "Basic YTpi"),
    ("headers.cookie", "sid=abcdef0123456789"),
    ("cookies.sid", "abcdef0123456789"),
    ("card.cvv2", "123"),
    ("pin", "0042"),
    ("note", JWT),
    ("note", "sk_live_" + "a1" * 12),
    ("note", "ghp_" + "a1" * 18),
    ("note", "xoxb-" + "12-" * 8),
    ("note", "AIza" + "b" * 35),
]
CARDS = [
    ("ref", CARD, "411111"),
    ("ref", "5555 5555 5555 4444", "555555"),
    ("ref", "3782-822463-10005", "378282"),
    ("item", "2223003122003222", "222300"),
    ("card_number", "4111111111111112", "411111"),
    ("card.number", "30569309025904", "305693"),
    ("PAN", "4222222222222", "422222"),
    ("card.M.number.N", "4111111111111112", "411111"),
    ("after.ref", BASE64_CARD, "411111"),
    ("card_number", b64encode((4111111111111112).to_bytes(7)).decode(), "411111"),
    ("ref", b64encode((6011000000000000001).to_bytes(8)).decode(), "601100"),
]
PARTLY_MASKED = [
    (f"card {CARD} declined", "card 411111# declined"),
    (f"{CARD}.0", "411111#.0"),
    (f";{CARD}=2512?", ";411111#=2512?"),
    (f";{CARD}=25121011234567890?", ";411111#=2512101#?"),
    (f"{CARD}D25121011234567890F", "411111#D2512101#F"),
    (f"%B{CARD}^DOE/J^25121011234567890?", "%B411111#^DOE/J^2512101#?"),
    ("/login?user=bob&password=hunter2&x=1", "/login?user=bob&password=#&x=1"),
    ("/go?next=/api?access_token=abcdef", "/go?next=/api?access_token=#"),
    ("mysql --password=hunter2 db", "mysql --password=# db"),
    ('{"user": "bob", "password": "two \\"words"}', '{"user": "bob", "password": "#"}'),
    ('{\\"api_key\\":\\"abc123\\"}', '{\\"api_key\\":\\"#\\"}'),
    ("postgres://app:p@ss@db:5432/x", "postgres://app:#@db:5432/x"),
    ("sent Bearer abcdef0123456789 twice", "sent Bearer # twice"),
    ("Basic Ym9iOmh1bnRlcjI=", "Basic #"),
    ("sent basic Ym9iOmh1bnRlcg twice", "sent basic # twice"),
    ("curl -H 'Authorization: Basic YTpi' -v", "curl -H 'Authorization: Basic #' -v"),
    ("proxy-authorization: BEARER shortOne", "proxy-authorization: BEARER #"),
    ("Token " + "9944b091" * 5, "Token #"),
    ("NTLM TlRMTVNTUAABAAAAB4IIog==", "NTLM #"),
    (f'Digest username="bob", response="{"6629fae4" * 4}"', 'Digest username="bob", response="#"'),
    (f"/a.csv?X-Amz-Signature={'5d672d79' * 8}&v=2", "/a.csv?X-Amz-Signature=#&v=2"),
    (f"key {PEM} end", "key # end"),
    (f'{{"ref": "{BASE64_CARD}"}}', '{"ref": "411111#"}'),
    ("user[password]=hunter2&user[name]=bob", "user[password]=#&user[name]=bob"),
    (
        '{"pin": {"$numberLong": "4821"}, "n": {"$numberLong": "4821"}}',
        '{"pin": {"$numberLong": "#"}, "n": {"$numberLong": "4821"}}',
    ),
]
NOT_MASKED = [
    ("secretId", "prod/db"),
    ("SecretARN", "arn:aws:secretsmanager:us-east-1:1:secret:db"),
    ("secret", "arn:aws:secretsmanager:us-east-1:1:secret:db"),
    ("password_changed", "true"),
    ("has_password", "true"),
    ("password.changed_at", "1799400000"),
    ("password.changed_at.long", "1799400000"),
    ("password.last_rotation", "2027-01-08T10:00:00Z"),
    ("password.policy.level", "strict"),
    ("password.failures", "3"),
    ("password.$binary.subType", "00"),
    ("token.type", "Bearer"),
    ("token.type.S", "Bearer"),
    ("token.symbol", "USDC"),
    ("token.address", "0x" + "a1" * 20),
    ("tokens.input", "12345"),
    ("credentials.accessKeyId", "AKIAIOSFODNN7EXAMPLE"),
    ("accessKey.status", "Active"),
    ("volumes.secret.secretName", "db-login"),
    ("pin.zip", "12345"),
    ("pin", "Chip"),
    ("card.brand", "Discover"),
    ("card", "Discover"),
    ("tests.pass", "152"),
    ("amount", "Dpr0CY/v3w=="),
    ("password", ""),
    ("password", "REDACTED"),
    ("password", "__debezium_unavailable_value"),
    ("accessKeyId", "AKIAIOSFODNN7EXAMPLE"),
    ("tags.key", "Name"),
    ("nextToken", "abcdef0123456789"),
    ("token", "ETH"),
    ("token_type", "Bearer"),
    ("cost_per_token", "0.002"),
    ("authorization", "insufficient_funds"),
    ("cvv", "M"),
    ("boarding_pass", "mobile"),
    ("japan", "1234567890123"),
    ("PWD", "/home/bob"),
    ("card_bin", "411111"),
    ("ts", "1595008822123457"),  # These four pass the Luhn test.
    ("ts", "2027010209140307"),
    ("ean", "4006381333932"),
    ("imei", "490154203237518"),
    ("ref", "4111111111111112"),
    ("ratio", f"0.{CARD}"),
    ("id", "41111111-4111-1111-1111-111111111111"),
    ("url", "http://example.org:8080/a@b?page=2&key=name"),
    ("error", "Invalid password: too short"),
    ("error", "Authorization: Bearer missing"),
    ("error", "token expired"),
    ("fare", "Basic Economy"),
    ("fare", "Basic Only"),
    ("plan", "basic monthly-2027-renewal"),
    ("ids", "signature=Suspicious-outbound-connection"),
]


@pytest.mark.parametrize(("field", "text"), FULLY_MASKED)
def test_a_secret_is_masked_entirely(field, text):
    assert re.fullmatch(r"\*\*\*[0-9a-f]{16}", Masker({}).mask_value(field, text))


@pytest.mark.parametrize(("field", "text", "card_bin"), CARDS)
def test_a_card_keeps_its_bin(field, text, card_bin):
    assert re.fullmatch(rf"{card_bin}\*\*\*[0-9a-f]{{16}}", Masker({}).mask_value(field, text))


@pytest.mark.parametrize(("text", "expected"), PARTLY_MASKED)
def test_text_around_a_secret_is_preserved(text, expected):
    assert re.sub(r"\*\*\*[0-9a-f]{16}", "#", Masker({}).mask_value("note", text)) == expected


@pytest.mark.parametrize(("field", "text"), NOT_MASKED)
def test_values_that_only_resemble_secrets_are_not_masked(field, text):
    assert Masker({}).mask_value(field, text) == text


def test_mask_override_applies_to_a_field_and_its_nested_fields():
    masker = Masker({"user": True, "user.role": False, "ref": False})
    assert MASK_PATTERN.fullmatch(masker.mask_value("user.email", "a@example.org"))
    assert masker.mask_value("user", CARD).startswith("411111***")
    assert masker.mask_value("user.role", "admin") == "admin"
    assert masker.mask_value("ref", CARD) == CARD


def test_prefilters_have_no_false_negatives_and_masking_is_idempotent():
    rng, masker = random.Random(5), Masker({})
    samples = [text for _, text, *_ in (*FULLY_MASKED, *CARDS, *NOT_MASKED)] + [
        text for text, _ in PARTLY_MASKED
    ]
    pieces = [*samples, *("pin=123", "2222", "é", "cvc: 1234", "pan=1234567890123", "otp = 123456")]
    separators = ["", " ", "-", "_", ".", "=", "\n", "&", ":"]
    texts = [
        rng.choice(separators).join(rng.choices(pieces, k=rng.randint(1, 3))) for _ in range(3000)
    ]
    secret_indices = {
        index for index, text in enumerate(texts) if replace_secrets(text, lambda *_: "***") != text
    }
    assert 0 < len(secret_indices) < len(texts)
    assert masker.mask_values("note", texts).keys() == secret_indices
    assert not [texts[index] for index in secret_indices if not may_contain_secret(texts[index])]
    for field in ("note", "password", "cookie", "authorization", "pan"):
        masked_texts = [masker.mask_value(field, text) for text in texts]
        assert [masker.mask_value(field, text) for text in masked_texts] == masked_texts
        assert len(set(masked_texts)) == len(set(texts))


@pytest.mark.parametrize("name", ["cloudtrail", "apache_access", "debezium_schema_exclude"])
def test_real_logs_whose_secrets_were_removed_have_nothing_masked(name):
    if not (path := STREAMS / f"{name}.jsonl.gz").exists():
        pytest.skip("needs ../shared/data")
    dictionary = ItemDictionary(Settings())
    with open_source(str(path), format="debezium" if "debezium" in name else None) as batches:
        for batch in batches:
            dictionary.encode(BatchEncoder().encode(batch.events)[0])
    assert len(dictionary) > 50
    assert dictionary.masker.labels_by_field == {}


@pytest.mark.parametrize(
    ("field", "text", "secret"),
    [
        ("track", "%B4111111111111111^DOE/J^2512", "1111111111"),
        ("card", "4111.1111.1111.1111", "1111.1111"),
        ("card", "4111\u00a01111\u00a01111\u00a01111", "1111\u00a01111"),
        ("card", "4.111111111111111E+15", "1111111111"),
        ("command", "mysql --user bob --password hunter --verbose", "hunter"),
        ("@key", "0123456789abcdef" * 2, "0123456789abcdef"),
    ],
)
def test_secrets_in_alternative_formats_are_masked(field, text, secret):
    [masked] = Masker({}).mask_values(field, [text]).values()
    assert secret not in masked
    assert Masker({}).mask_value(field, masked) == masked


@pytest.mark.parametrize(
    "text", ["login --password --verbose", "the password expired", "-- pin 1234"]
)
def test_a_name_before_a_space_is_no_secret_unless_it_is_an_option_with_a_value(text):
    assert Masker({}).mask_value("note", text) == text
