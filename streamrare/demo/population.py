"""Generate the customers and merchants of a synthetic payment network. None is real."""

from random import Random
from typing import NamedTuple

CURRENCIES = {"US": "USD", "GB": "GBP", "DE": "EUR", "FR": "EUR", "NO": "NOK", "RO": "RON"}
COUNTRIES = tuple(CURRENCIES)
_COUNTRY_WEIGHTS = (8, 4, 4, 3, 2, 1)
METHODS_BY_CHANNEL = {"pos": ("tap", "chip"), "web": ("card", "wallet"), "app": ("wallet", "card")}
CUSTOMER_COUNT = 1500
ISSUERS_PER_WEIGHT = 2
NETWORKS_PER_COUNTRY = 150


class MerchantCategory(NamedTuple):
    name: str
    popularity: float
    median_euros: float
    channel_weights: tuple[float, float, float]
    """In the order of METHODS_BY_CHANNEL."""
    name_suffixes: tuple[str, ...]


MERCHANT_CATEGORIES = (
    MerchantCategory("grocery", 30, 24, (8, 1, 1), ("Market", "Grocer", "Foods", "Pantry")),
    MerchantCategory("dining", 24, 14, (6, 1, 3), ("Cafe", "Kitchen", "Bakery", "Diner")),
    MerchantCategory("transport", 14, 9, (3, 1, 6), ("Transit", "Cabs", "Bikes")),
    MerchantCategory("fuel", 8, 42, (8, 1, 1), ("Fuel", "Charge")),
    MerchantCategory("clothing", 9, 46, (4, 4, 2), ("Outfitters", "Shoes", "Thread")),
    MerchantCategory("media", 8, 11, (1, 5, 4), ("Books", "Games", "Music")),
    MerchantCategory("electronics", 4, 75, (3, 5, 2), ("Digital", "Audio")),
    MerchantCategory("gifts", 3, 35, (2, 6, 2), ("Gifts", "Vouchers")),
)
_NAME_PREFIXES = (
    *("Alder", "Birch", "Cobalt", "Dune", "Ember", "Fern", "Gable", "Heron", "Indigo", "Juniper"),
    *("Kestrel", "Linden", "Moss", "Nettle", "Otter", "Pebble", "Quill", "Rowan", "Slate", "Tern"),
)


class Merchant(NamedTuple):
    name: str
    category: MerchantCategory
    popularity: float


class Customer(NamedTuple):
    card: str
    """A token, as a payment processor issues instead of the card number."""
    card_bin: str
    country: str
    home_network: str
    """Payments away from home use a random network of the country."""
    favourites: list[Merchant]
    spending_factor: float
    activity: float


def choose_network(rng: Random, country: str) -> str:
    """Draw an AS number for `country` from the private range, with a Pareto distribution."""
    rank = int(rng.paretovariate(0.6) - 1) % NETWORKS_PER_COUNTRY
    return f"AS{64_512 + COUNTRIES.index(country) * NETWORKS_PER_COUNTRY + rank}"


def generate_merchants(rng: Random) -> list[Merchant]:
    """Generate four merchants per category and name suffix, with Zipf-like popularity."""
    return [
        Merchant(
            f"{prefix} {suffix}", category, category.popularity / len(category.name_suffixes) / rank
        )
        for category in MERCHANT_CATEGORIES
        for suffix in category.name_suffixes
        for rank, prefix in enumerate(rng.sample(_NAME_PREFIXES, 4), 2)
    ]


def generate_customers(rng: Random, merchants: list[Merchant]) -> list[Customer]:
    """Generate CUSTOMER_COUNT customers. The BIN of a card determines its country."""
    weights = zip(COUNTRIES, _COUNTRY_WEIGHTS, strict=True)
    countries = [country for country, weight in weights for _ in range(weight * ISSUERS_PER_WEIGHT)]
    card_bins = rng.sample(range(400_000, 560_000), len(countries))
    issuers = list(zip(card_bins, countries, strict=True))
    frequent = [merchant for merchant in merchants if merchant.category in MERCHANT_CATEGORIES[:3]]
    popularity = [merchant.popularity for merchant in frequent]
    return [
        Customer(
            card=f"c_{number:06x}",
            card_bin=str(card_bin),
            country=country,
            home_network=choose_network(rng, country),
            favourites=rng.choices(frequent, popularity, k=8),
            spending_factor=rng.lognormvariate(0, 0.25),
            activity=rng.lognormvariate(0, 0.5),
        )
        for number in rng.sample(range(16**6), CUSTOMER_COUNT)
        for card_bin, country in [rng.choice(issuers)]
    ]
