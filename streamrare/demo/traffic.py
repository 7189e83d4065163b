"""Generate normal payments, with per-customer preferences and a daily cycle in the rate."""

from datetime import UTC, datetime, timedelta
from itertools import accumulate
from random import Random
from typing import Any

from streamrare.demo.population import (
    CURRENCIES,
    METHODS_BY_CHANNEL,
    Customer,
    Merchant,
    choose_network,
    generate_customers,
    generate_merchants,
)

type Payment = dict[str, Any]

START_TIME = datetime(2027, 1, 1, 6, tzinfo=UTC)
PAYMENTS_PER_MINUTE_BY_HOUR = (
    *(3, 2, 1, 1, 1, 2, 4, 8, 11, 11, 12, 15),
    *(19, 17, 13, 13, 15, 19, 20, 17, 13, 10, 7, 5),
)
FAVOURITE_MERCHANT_PROBABILITY = 0.5
HOME_NETWORK_PROBABILITY = 0.4
DECLINE_PROBABILITY = 0.03


class PaymentGenerator:
    """A population and a simulated clock. The output depends on the order of `rng` calls."""

    def __init__(self, rng: Random) -> None:
        self.rng = rng
        self.time = START_TIME
        self.merchants = generate_merchants(rng)
        self.customers = generate_customers(rng, self.merchants)
        self._cumulative_popularity = list(accumulate(m.popularity for m in self.merchants))
        self._cumulative_activity = list(accumulate(c.activity for c in self.customers))

    def generate_payment(self) -> Payment:
        """Advance `time` by a Poisson interarrival time, and return a random payment."""
        rng = self.rng
        self.time += timedelta(minutes=rng.expovariate(PAYMENTS_PER_MINUTE_BY_HOUR[self.time.hour]))
        (customer,) = rng.choices(self.customers, cum_weights=self._cumulative_activity)
        if rng.random() < FAVOURITE_MERCHANT_PROBABILITY:
            merchant = rng.choice(customer.favourites)
        else:
            (merchant,) = rng.choices(self.merchants, cum_weights=self._cumulative_popularity)
        (channel,) = rng.choices(list(METHODS_BY_CHANNEL), merchant.category.channel_weights)
        return self.build_payment(customer, merchant, channel)

    def choose_merchant(self, category: str) -> Merchant:
        """Return a random merchant of `category`."""
        return self.rng.choice([m for m in self.merchants if m.category.name == category])

    def sample_customers(self, country: str, count: int) -> list[Customer]:
        """Return `count` distinct random customers of `country`."""
        return self.rng.sample([c for c in self.customers if c.country == country], count)

    def build_payment(self, customer: Customer, merchant: Merchant, channel: str) -> Payment:
        """Return a payment at the current `time`, with random values in the other fields."""
        rng = self.rng
        median_euros = merchant.category.median_euros * customer.spending_factor
        euros = median_euros * rng.lognormvariate(0, 0.55)
        is_at_home = rng.random() < HOME_NETWORK_PROBABILITY
        network = customer.home_network if is_at_home else choose_network(rng, customer.country)
        return {
            "time": format_timestamp(self.time),
            "id": f"p-{rng.getrandbits(48):012x}",
            "card": customer.card,
            "card_bin": customer.card_bin,
            "country": customer.country,
            "merchant": merchant.name,
            "category": merchant.category.name,
            "channel": channel,
            "method": METHODS_BY_CHANNEL[channel][rng.random() < 0.35],
            **({} if channel == "pos" else {"network": network}),
            "amount_eur": round(euros, 2),
            "currency": CURRENCIES[customer.country],
            "status": "declined" if rng.random() < DECLINE_PROBABILITY else "approved",
        }


def format_timestamp(time: datetime) -> str:
    """Format the UTC `time` as ISO 8601, to the second."""
    return f"{time:%Y-%m-%dT%H:%M:%S}Z"
