"""Synthetic streams. Each generator returns the events numbered `seqs`, deterministically."""

import numpy as np
import polars as pl
from numpy.random import Generator

from streamrare.common.arrays import IntArray

EPOCH_MS = 1_800_000_000_000


def generate_logins(seqs: IntArray) -> pl.DataFrame:
    """Generate ten fields: a time, a unique id, 50,000 users with habits, noisy dependencies."""
    rng = _create_rng(seqs)
    user, app = _draw_skewed(rng, 50_000, seqs), _draw_skewed(rng, 120, seqs)
    return pl.select(
        time=_format_times(seqs),
        session=_draw_ids(rng, seqs),
        user=_add_prefix("u", user),
        team=_add_prefix("team-", _add_noise(rng, user % 300, 300)),
        device=_add_prefix("d", 2 * user + (rng.random(len(seqs)) < 0.2)),
        country=_add_prefix("c", _add_noise(rng, user**2 % 23, 60, noise_rate=0.02)),
        app=_add_prefix("app-", app),
        method=_add_prefix("m", _add_noise(rng, app % 5, 5)),
        outcome=_add_prefix("o", _draw_skewed(rng, 4, seqs, power=8)),
        millis=rng.lognormal(5, 0.7, len(seqs)).astype(int),
    )


def generate_readings(seqs: IntArray) -> pl.DataFrame:
    """Generate ten fields from 2,000 meters. Five are high-cardinality measurements."""
    rng = _create_rng(seqs)
    meter = rng.integers(2000, size=len(seqs))
    volts, amps = rng.normal(230, 3, len(seqs)), rng.gamma(2, 1 + meter % 9)
    return pl.select(
        at=EPOCH_MS + 50 * seqs,
        meter=_add_prefix("m", meter),
        site=_add_prefix("s", meter // 25),
        firmware=_add_prefix("v", _add_noise(rng, meter % 6, 6)),
        state=_add_prefix("st", _draw_skewed(rng, 5, seqs, power=6)),
        volts=volts.round(2),
        amps=amps.round(3),
        watts=(volts * amps).round(1),
        hertz=rng.normal(50, 0.02, len(seqs)).round(3),
        celsius=(rng.normal(18, 4, len(seqs)) + meter % 11).round(1),
    )


def generate_traces(seqs: IntArray) -> pl.DataFrame:
    """Generate nested spans of 40 services. Each has 31 of 111 fields, one of them an array."""
    rng = _create_rng(seqs)
    pod, route = _draw_skewed(rng, 800, seqs), _draw_skewed(rng, 300, seqs)
    service = pod % 40

    def build_attributes(kind: int) -> pl.Expr:
        keys = {
            f"k{n}": _add_prefix("v", _draw_skewed(rng, 2 + n * n, seqs, power=4))
            for n in range(16)
        }
        return pl.when(pl.Series(service % 6 == kind)).then(pl.struct(**keys))

    node = pl.struct(name=_add_prefix("n", pod % 90), zone=_add_prefix("z", pod % 3))
    return pl.select(
        time=_format_times(seqs),
        span=pl.struct(
            id=_draw_ids(rng, seqs), micros=rng.lognormal(7, 1.5, len(seqs)).astype(int)
        ),
        resource=pl.struct(
            service=pl.struct(
                name=_add_prefix("svc-", service), version=_add_prefix("1.", service % 7)
            ),
            cluster=pl.struct(name=pl.lit("main"), pod=_add_prefix("pod-", pod), node=node),
        ),
        http=pl.struct(
            request=pl.struct(
                route=_add_prefix("/api/r", route), method=_add_prefix("M", route % 4)
            ),
            response=pl.struct(status=200 + 100 * _draw_skewed(rng, 4, seqs, power=30)),
            client=pl.struct(address=_add_prefix("10.0.0.", _draw_skewed(rng, 250, seqs))),
        ),
        sampled=rng.random(len(seqs)) < 0.9,
        tags=pl.concat_list(_add_prefix("t", _draw_skewed(rng, 30, seqs)) for _ in range(3)),
        attributes=pl.struct(**{f"kind{kind}": build_attributes(kind) for kind in range(6)}),
    )


def generate_carts(seqs: IntArray) -> pl.DataFrame:
    """Generate sparse baskets of about eight of 20,000 products, half of them from one aisle."""
    rng = _create_rng(seqs)
    cart = np.repeat(np.arange(len(seqs)), rng.geometric(1 / 8, len(seqs)))
    aisle_product = 100 * _draw_skewed(rng, 200, seqs)[cart] + _draw_skewed(rng, 100, cart)
    product = np.where(
        rng.random(len(cart)) < 0.5, aisle_product, _draw_skewed(rng, 20_000, cart, power=4)
    )
    lines = pl.select(cart=cart, item=_add_prefix("p", product)).unique(maintain_order=True)
    return lines.group_by("cart", maintain_order=True).agg("item").drop("cart")


def _create_rng(seqs: IntArray) -> Generator:
    return np.random.default_rng(seqs[0])


def _draw_skewed(
    rng: Generator, cardinality: int, shape_like: IntArray, power: float = 2
) -> IntArray:
    """Draw one value below `cardinality` per element of `shape_like`, skewed towards 0."""
    return (cardinality * rng.random(len(shape_like)) ** power).astype(int)


def _add_noise(
    rng: Generator, values: IntArray, cardinality: int, noise_rate: float = 2e-4
) -> IntArray:
    """Replace a fraction `noise_rate` of `values` with uniform draws below `cardinality`."""
    return np.where(
        rng.random(len(values)) < noise_rate, rng.integers(cardinality, size=len(values)), values
    )


def _add_prefix(prefix: str, numbers: IntArray) -> pl.Series:
    return prefix + pl.Series(numbers).cast(pl.String)


def _draw_ids(rng: Generator, seqs: IntArray) -> pl.Series:
    return pl.Series([f"{bits:016x}" for bits in rng.integers(1 << 63, size=len(seqs)).tolist()])


def _format_times(seqs: IntArray) -> pl.Series:
    return pl.Series(EPOCH_MS + 50 * seqs).cast(pl.Datetime("ms")).dt.strftime("%FT%T%.3fZ")
