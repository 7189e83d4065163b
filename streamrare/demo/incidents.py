"""Inject incidents into the demo's payments, and match alerts to them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from streamrare.common.records import Alert
from streamrare.demo.traffic import Payment, PaymentGenerator

EVENTS_PER_CYCLE = 60_000
"""Each incident occurs once per cycle. The seqs below are relative to its start."""
FOREIGN_CARD_SEQ = 20_417
CHIP_ONLINE_SEQ = 28_903
FRAUD_RING_SEQS = range(36_050, 37_000, 110)
BAD_RELEASE_SEQS = range(50_000, 52_000)
MAX_DETECTION_DELAY_EVENTS = 2000
"""Some changes are detected periodically, so their alerts lag their events."""

type PaymentTransform = Callable[[Payment], Payment]
"""Modifies or replaces a normal payment."""


class InjectedIncident(NamedTuple):
    title: str
    seqs: range
    create_transform: Callable[[PaymentGenerator], PaymentTransform]
    fields: tuple[str, ...]
    """The message of a matching alert contains all of these."""

    def is_detected_by(self, alert: Alert) -> bool:
        """Whether `alert` is within the seqs of this incident, and names its `fields`."""
        delay = MAX_DETECTION_DELAY_EVENTS if alert.kind == "change" else 0
        is_timely = self.seqs[0] <= alert.seq % EVENTS_PER_CYCLE <= self.seqs[-1] + delay
        return is_timely and all(field in alert.message for field in self.fields)


def _create_cloned_card_transform(generator: PaymentGenerator) -> PaymentTransform:
    (victim,) = generator.sample_customers("US", 1)
    merchant = generator.choose_merchant("electronics")
    return lambda _: generator.build_payment(victim, merchant, "pos") | {"country": "RO"}


def _create_forged_message_transform(generator: PaymentGenerator) -> PaymentTransform:
    victim = generator.rng.choice(generator.customers)
    merchant = generator.choose_merchant("clothing")
    return lambda _: generator.build_payment(victim, merchant, "web") | {"method": "chip"}


def _create_fraud_ring_transform(generator: PaymentGenerator) -> PaymentTransform:
    network = f"AS{generator.rng.randrange(65_420, 65_535)}"
    merchant = generator.choose_merchant("gifts")
    victims = iter(generator.sample_customers("GB", len(FRAUD_RING_SEQS)))
    return lambda _: generator.build_payment(next(victims), merchant, "web") | {"network": network}


def _create_bad_release_transform(_: PaymentGenerator) -> PaymentTransform:
    def drop_app_currency(payment: Payment) -> Payment:
        if payment["channel"] == "app":
            del payment["currency"]
        return payment

    return drop_app_currency


INJECTED_INCIDENTS = (
    InjectedIncident(
        "A cloned American card is used in Romania",
        range(FOREIGN_CARD_SEQ, FOREIGN_CARD_SEQ + 1),
        _create_cloned_card_transform,
        ("country",),
    ),
    InjectedIncident(
        "A web payment claims to have read the card's chip",
        range(CHIP_ONLINE_SEQ, CHIP_ONLINE_SEQ + 1),
        _create_forged_message_transform,
        ("channel", "method"),
    ),
    InjectedIncident(
        f"A ring buys gifts with {len(FRAUD_RING_SEQS)} stolen cards over one network",
        FRAUD_RING_SEQS,
        _create_fraud_ring_transform,
        ("network",),
    ),
    InjectedIncident(
        "A release of the app stops sending the currency",
        BAD_RELEASE_SEQS,
        _create_bad_release_transform,
        ("currency",),
    ),
)


def generate_cycle(generator: PaymentGenerator) -> Iterator[Payment]:
    """Yield EVENTS_PER_CYCLE payments. Each incident gets new customers and merchants."""
    transforms: dict[int, PaymentTransform] = {}
    for incident in INJECTED_INCIDENTS:
        transforms |= dict.fromkeys(incident.seqs, incident.create_transform(generator))
    for seq in range(EVENTS_PER_CYCLE):
        payment = generator.generate_payment()
        yield transforms[seq](payment) if seq in transforms else payment


class DetectionOutcome(NamedTuple):
    incident: str
    result: Literal["found", "missed", "not reached"]
    alert_seq: int | None
    """The seq of the first matching alert."""


class DetectionTracker:
    """Matches alerts to the injected incidents, of which the monitor has no information."""

    def __init__(self) -> None:
        self.other_alert_count = 0
        self._first_alert_seqs: dict[InjectedIncident, int] = {}

    def add(self, alerts: Iterable[Alert]) -> None:
        """Record the `alerts` above the severity "info"."""
        for alert in alerts:
            if alert.severity == "info":
                continue
            for incident in INJECTED_INCIDENTS:
                if incident.is_detected_by(alert):
                    self._first_alert_seqs.setdefault(incident, alert.seq)
                    break
            else:
                self.other_alert_count += 1

    def list_outcomes(self, event_count: int) -> list[DetectionOutcome]:
        """Return the outcome of each incident, for a run that ended after `event_count` events."""
        outcomes = []
        for incident in INJECTED_INCIDENTS:
            if (seq := self._first_alert_seqs.get(incident)) is not None:
                outcomes.append(DetectionOutcome(incident.title, "found", seq))
            elif event_count > incident.seqs[-1]:
                outcomes.append(DetectionOutcome(incident.title, "missed", None))
            else:
                outcomes.append(DetectionOutcome(incident.title, "not reached", None))
        return outcomes
