"""`mine polynomials`, on rounded amounts and compared with a direct eigenvalue solver."""

import math
import random
from itertools import combinations, combinations_with_replacement

import numpy as np
import pytest
from scipy.linalg import eigh

from streamrare import LimitError, mine
from streamrare.config.equations import parse_equation, subtract_sides


def mine_equations(events, **options):
    return {record.equation for record in mine("polynomials", events, **options)}


def test_documented_example_finds_the_unit_circle():
    circle = [{"x": math.cos(n * math.pi / 6), "y": math.sin(n * math.pi / 6)} for n in range(12)]
    [record] = mine("polynomials", circle)
    assert (record.equation, record.count, record.out_of) == ("x² + y² = 1", 12, 12)
    assert record.eigenvalue < 1e-20


def compute_min_eigenvalue(table):
    """Solve for the moments of all monomials up to degree 2, against independent columns."""
    fields = range(table.shape[1])
    terms = [term for n in range(3) for term in combinations_with_replacement(fields, n)]
    data = [[table[:, a + b].prod(axis=1).mean() for a in terms] for b in terms]
    background = [
        [math.prod((table[:, f] ** (a + b).count(f)).mean() for f in fields) for a in terms]
        for b in terms
    ]
    return eigh(data, background, eigvals_only=True)[0]


@pytest.mark.parametrize("seed", range(12))
def test_minimal_field_sets_match_the_generalized_eigenproblem(seed):
    rng = np.random.default_rng(seed)
    columns = list(rng.uniform(-3, 3, (4, 150)))
    for _ in range(2):
        a, b, c = (columns[index] for index in rng.integers(0, 4, 3))
        k, m = rng.integers(1, 6, 2)
        columns.append([k * a + m, k * a * b + m * c, a * b - m, k * a - m * b][rng.integers(4)])
    table, names, minimal = np.array(columns).T, "abcdef", []
    for fields in (s for size in (2, 3, 4) for s in combinations(range(6), size)):
        is_new = not any({*subset} <= {*fields} for subset in minimal)
        if is_new and compute_min_eigenvalue(table[:, fields]) < 1e-9:
            minimal.append(fields)
    records = mine("polynomials", [dict(zip(names, row, strict=True)) for row in table.tolist()])
    assert (
        [r.fields for r in records] == [tuple(names[index] for index in s) for s in minimal] != []
    )
    for record in records:
        terms = subtract_sides(parse_equation(record.equation)).items()
        residuals = sum(
            f * table[:, [names.index(n) for n in term]].prod(axis=1) for term, f in terms
        )
        assert np.abs(residuals).max() < 1e-6


def generate_line_item(rng):
    price, quantity = round(rng.lognormvariate(2, 1.5), 2), int(rng.paretovariate(1.1))
    return {"price": price, "quantity": quantity, "total": round(price * quantity, 2)}


def generate_weighed_item(rng):
    price, weight = generate_line_item(rng)["price"], round(rng.uniform(0.1, 5), 3)
    return {"price": price, "weight": weight, "total": round(price * weight, 2)}


def generate_discounted_item(rng):
    event, discount = (
        generate_line_item(rng),
        round(rng.uniform(1, 5), 2) if rng.random() < 0.012 else 0,
    )
    return event | {"discount": discount, "total": round(event["total"] - discount, 2)}


def generate_fee(rng):
    amount = round(rng.lognormvariate(3, 3), 2)
    return {"amount": amount, "fee": round(0.3 + 0.029 * amount, 2)}


def generate_interval(rng):
    start, duration = 1_700_000_000 + rng.randrange(50_000), rng.randrange(600)
    return {"start": start, "duration": duration, "end": start + duration}


def generate_extreme_magnitudes(rng):
    x, y = rng.lognormvariate(20, 3), rng.lognormvariate(-15, 2)
    return {"x": x, "unit price": y, "z": x * y}


@pytest.mark.parametrize(
    ("generate", "equation"),
    [
        (generate_line_item, "total = price × quantity"),
        (generate_weighed_item, "total = price × weight"),
        (generate_discounted_item, "total = price × quantity − discount"),
        (generate_fee, "fee = 0.029 × amount + 0.3"),
        (generate_interval, "end = duration + start"),
        (generate_extreme_magnitudes, "z = `unit price` × x"),
    ],
)
def test_rounded_amounts_with_outliers_give_the_simplified_equation(generate, equation):
    rng = random.Random(0)
    events = [generate(rng) | {"other": round(rng.expovariate(0.1), 2)} for _ in range(2000)]
    dependent_field = equation.split()[0]
    for event in events[::200]:
        event[dependent_field] = event[dependent_field] * rng.choice([1.5, 100, 1e6]) + 1
    events[1][dependent_field] = "NA"
    [record] = mine("polynomials", events)
    assert (record.equation, record.count, record.out_of) == (equation, 1989, 1999)


def test_sparse_fields_and_lookup_tables_give_no_equation():
    rng, prices = random.Random(0), {1: 9.99, 2: 24.5, 3: 70}
    events = [
        {
            "plan": (plan := rng.randint(1, 3)),
            "price": prices[plan],
            "amount": generate_line_item(rng)["price"],
        }
        | {
            name: generate_line_item(rng)["price"] if rng.random() < 0.01 else 0
            for name in ("tip", "refund")
        }
        for _ in range(3000)
    ]
    assert mine_equations(events) == set()


def test_approximate_equation_requires_max_eigenvalue():
    rng = random.Random(0)
    events = [{"x": x, "y": 2 * x + 5 + rng.gauss(0, 0.3)} for x in np.linspace(0, 100, 900)]
    assert mine_equations(events) == mine_equations(events, max_eigenvalue=1e-6) == set()
    assert mine_equations(events, max_eigenvalue=0.001) == {"y = 2 × x + 5"}


def test_too_many_fields_raise_limit_error_that_suggests_among():
    events = [{f"f{field}": n * field for field in range(80)} for n in range(50)]
    with pytest.raises(LimitError, match="name the fields with among"):
        mine("polynomials", events)
    assert mine_equations(events, among=["f2", "f6"]) == {"f6 = 3 × f2"}
