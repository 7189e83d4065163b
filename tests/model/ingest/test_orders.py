"""Order lines are join_lines into one event per order, independently of batches and restarts."""

import random
from collections import Counter, defaultdict
from itertools import pairwise

import pytest

from streamrare import Monitor, Retraction, mine
from streamrare.api import score_batches
from streamrare.common.errors import ConfigError
from streamrare.common.records import Batch
from streamrare.config.run import RunConfig
from tests import reference, streams
from tests.reference import to_count_map


def generate_lines(seed, order_count, max_open=4):
    """Return the interleaved lines of `order_count` orders. A customer has one country."""
    rng, open_orders, rows = random.Random(seed), [], []
    for order in range(order_count):
        customer = rng.randrange(30)
        order_fields = {
            "order": f"o{order}",
            "customer": f"c{customer}",
            "country": f"k{customer % 6}",
        }
        skus = [f"s{streams.draw_skewed(rng, 12)}" for _ in range(rng.randint(1, 5))]
        open_orders.append([order_fields | {"sku": sku} for sku in skus])
        while len(open_orders) >= (max_open if order < order_count - 1 else 1):
            rows.append(rng.choice(open_orders).pop())
            open_orders = list(filter(None, open_orders))
    return rows


def join_lines(rows, gap):
    """Return the closed orders as itemsets, and the number of late lines."""
    open_orders, closed, accepted_count, late_count = {}, {}, 0, 0
    for row in rows:
        if row["order"] in closed:
            late_count += 1
            continue
        accepted_count += 1
        items = open_orders.pop(row["order"], (frozenset(), 0))[0] | reference.to_itemset(row)
        open_orders[row["order"]] = items, accepted_count
        for order in [
            order for order, (_, last) in open_orders.items() if accepted_count - last >= gap
        ]:
            closed[order] = open_orders.pop(order)[0]
    return list(closed.values()), late_count


def build_batch(rows, first_index=0):
    return Batch(
        rows, [{"file": "f", "line": first_index + index + 2} for index in range(len(rows))]
    )


@pytest.mark.parametrize("gap", [1, 6, 200])
def test_the_window_contains_the_closed_orders(gap):
    rows = generate_lines(gap, 700)
    options = {"basket_by": "order", "basket_gap": gap, "window": 300, "slide": 1}
    monitor = Monitor(**options, exact_values=True, min_count=8, max_size=2)
    for batch in streams.split_randomly(rows, gap, 400):
        monitor.update(batch)
        monitor = Monitor.restore(monitor.snapshot())
    orders, late_count = join_lines(rows, gap)
    assert to_count_map(monitor.frequent()) == reference.find_frequent(orders[-300:], 8, 2)
    summary = monitor.summary()
    assert summary.limits["late_lines"] == summary.rejected == late_count
    assert (summary.events, bool(late_count)) == (len(orders), gap < 200)


def test_an_alert_has_its_orders_position_across_batches_and_restarts():
    rows = generate_lines(0, 4500, max_open=1)
    index = next(
        index
        for index in range(12_000, len(rows))
        if rows[index]["order"] != rows[index - 1]["order"]
    )
    anomaly = {"order": "odd", "customer": "c1", "country": "k2"}
    rows[index:index] = [anomaly | {"sku": "s1"}, anomaly | {"sku": "s2"}, anomaly | {"sku": "s2"}]
    single_batch = Monitor(basket_by="order", basket_gap=50)
    alerts = single_batch.process(build_batch(rows)).alerts
    assert [alert.source for alert in alerts] == [
        {"file": "f", "line": index + 2, "last_line": index + 4, "order": "odd", "lines": 3}
    ]
    monitor, restarted_alerts = Monitor(basket_by="order", basket_gap=50), []
    boundaries = [0, 7, 5000, index + 1, index + 2, index + 30, len(rows)]
    for start, end in pairwise(boundaries):
        restarted_alerts += monitor.process(build_batch(rows[start:end], start)).alerts
        monitor = Monitor.restore(monitor.snapshot())
    assert (restarted_alerts, monitor.summary()) == (alerts, single_batch.summary())
    assert single_batch.explain(
        anomaly | {"order": "x", "customer": "c3", "sku": ["s1", "s2"]}
    ).alerts


def test_orders_stay_open_until_close_orders():
    monitor = Monitor(basket_by="order")
    monitor.update(generate_lines(0, 20))
    monitor.update([])
    assert (monitor.event_count, monitor.summary().open_orders) == (0, 20)
    monitor.close_orders()
    assert (monitor.event_count, monitor.summary().open_orders) == (20, 0)


def test_mine_joins_lines_at_any_distance_and_counts_the_last_orders():
    rows = generate_lines(1, 1500)
    random.Random(0).shuffle(rows)
    orders = defaultdict(set)
    for row in rows:
        orders[row["order"]] |= reference.to_itemset(row)
    patterns = mine("frequent", rows, basket_by="order", min_count=40, max_size=2)
    assert to_count_map(patterns) == reference.find_frequent(list(orders.values()), 40, 2)


def test_score_has_a_line_for_every_order():
    batches = score_batches([Batch(generate_lines(2, 600))], RunConfig(basket_by="order"))
    assert [score.seq for scores in batches for score in scores] == list(range(600))


def test_an_order_id_can_have_several_fields():
    rows = [{"till": n % 2, "receipt": n // 4, "sku": n % 3} for n in range(40)]
    monitor = Monitor(basket_by=["till", "receipt"], basket_gap=5)
    monitor.update(rows)
    monitor.close_orders()
    assert monitor.event_count == len(Counter((row["till"], row["receipt"]) for row in rows))


def test_a_time_gap_tolerates_a_pause_and_a_future_timestamp():
    def build_line(order, seconds):
        return {"order": order, "at": streams.format_timestamp(seconds), "sku": "s"}

    monitor = Monitor(basket_by="order", basket_gap="5m", time_field="at")
    monitor.update(
        [build_line("a", n) for n in range(10)] + [build_line("x", 10**7), build_line("a", 200)]
    )
    monitor.update([build_line("b", 290)] * 10)
    assert monitor.event_count == 0
    monitor.update([build_line(order, 9000) for order in "cdcd" + "e" * 20 + "cd"])
    summary = monitor.summary()
    assert (summary.events, summary.open_orders, summary.rejected) == (3, 3, 0)


def test_an_order_has_the_time_of_its_last_line_and_the_sum_of_all():
    total = {"total": {"take": "sum", "of": "price"}, "lines": {"take": "count", "of": "sku"}}
    derived = total | {"hour": {"take": "hour"}}
    rows = [
        {"order": 1, "at": streams.format_timestamp(seconds), "sku": "s", "price": price}
        for seconds, price in [(3500, 2.55), (3700, 2.55), (3599, 0.1)]
    ]
    options = {"basket_by": "order", "time_field": "at", "exact_values": True}
    patterns = mine("frequent", rows, **options, derived=derived, min_count=1, max_size=1)
    assert {"total=5.2", "lines=3", "hour=01"} <= {str(*pattern.items) for pattern in patterns}


def test_a_row_that_fits_no_order_is_rejected_with_its_position():
    monitor = Monitor(basket_by="order", basket_gap=1)
    rows = [{"order": 1}, {"sku": "s"}, {"order": 2}, {"order": 1}, Retraction({"order": 2})]
    assert list(map(str, monitor.process(build_batch(rows)).rejects)) == [
        "f line 3: it has no single 'order', so it is in no order; check the setting basket_by",
        "f line 5: its order, 1, had closed already; raise basket_gap",
        "f line 6: a line cannot be retracted from an order",
    ]


def test_open_orders_contain_no_secret():
    monitor = Monitor(basket_by="order", fields={"order": {"mask": True}})
    monitor.update([{"order": "order-of-ada", "card": "4111111111111111"}])
    assert monitor.summary().open_orders == 1
    assert not any(text in monitor.snapshot() for text in (b"of-ada", b"4111111111111111"))


@pytest.mark.parametrize("options", [{"key": "id"}, {"basket_gap": "5m"}, {"basket_gap": 0}])
def test_invalid_basket_settings_raise_config_error(options):
    with pytest.raises(ConfigError, match="basket_"):
        Monitor(basket_by="order", **options)
