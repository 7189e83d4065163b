"""Synthetic secrets, and a stream that contains them."""

import random

from streamrare.encoding.masking.secret_patterns import is_card_number

KEY = "a key for these tests only"
CARD = "4111111111111111"
JWT = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJ0ZXN0In0.c2lnbmF0dXJl"
COUNTRIES = {"411111": "US", "522222": "NO", "371449": "RO", "601100": "SE"}


def generate_card(card_bin, rng):
    """Return a random card number that starts with `card_bin` and passes the Luhn check."""
    length = 15 if card_bin.startswith("37") else 16
    prefix = card_bin + "".join(rng.choices("0123456789", k=length - 7))
    return next(
        prefix + check_digit for check_digit in "0123456789" if is_card_number(prefix + check_digit)
    )


def generate_payments(count, seed=1):
    """Return events in which each user has one card and password, with a few late violations."""
    rng = random.Random(seed)
    users = [
        {
            "user": f"u{n}",
            "ref": generate_card(card_bin, rng),
            "password": f"pw-{rng.getrandbits(40):x}!",
        }
        | {"country": COUNTRIES[card_bin]}
        for n, card_bin in enumerate(rng.choices(list(COUNTRIES), k=300))
    ]
    events = [
        rng.choice(users)
        | {
            "amount": round(rng.lognormvariate(3, 1), 2),
            "shop": f"s{rng.randrange(12)}",
            "auth": {"api_key": f"key-of-app-{rng.randrange(3)}"},
            "sessionToken": f"session-{rng.getrandbits(64):x}",
        }
        for _ in range(count)
    ]
    for event, field in zip(events[-2400::300], ("ref", "password", "country") * 2, strict=False):
        event[field] = next(
            user[field] for user in rng.sample(users, 50) if user[field] != event[field]
        )
    events[-100]["auth"] = {"api_key": "key-of-a-stranger"}
    return events


def collect_secrets(events):
    secrets = {event[name] for event in events for name in ("ref", "password", "sessionToken")}
    return secrets | {event["auth"]["api_key"] for event in events}


def find_leaked_secrets(data, secrets):
    return sorted(secret for secret in secrets if secret.encode() in data)
