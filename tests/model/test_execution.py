"""The model's results depend neither on threads nor on batch sizes."""

import math
import pickle
import random
import threading

from streamrare import Monitor
from streamrare.common import executor
from tests import streams


def test_parallel_and_serial_execution_give_equal_alerts_and_leak_no_thread(monkeypatch):
    events, thread_count = streams.generate_payments(30_000), threading.active_count()
    events[25_000] |= {"country": "c9"}
    parallel_alerts = Monitor(window=8000, min_severity="info").update(events)
    assert threading.active_count() <= thread_count
    monkeypatch.setattr(executor, "MIN_PARALLEL_EVENTS", math.inf)
    assert parallel_alerts == Monitor(window=8000, min_severity="info").update(events) != []


def test_execution_falls_back_to_serial_if_no_thread_can_start(monkeypatch):
    def fail_to_start(thread):
        raise RuntimeError("can't start new thread")

    events = streams.generate_payments(5000)
    events[4500] |= {"country": "c9"}
    expected = Monitor(min_severity="info").update(events)
    monkeypatch.setattr(threading.Thread, "start", fail_to_start)
    assert Monitor(min_severity="info").update(events) == expected != []


def test_a_monitor_can_be_pickled_after_parallel_execution():
    events, monitor = streams.generate_payments(9000), Monitor(window=3000, min_severity="info")
    events[8500] |= {"country": "c9"}
    monitor.learn(events[:6000])
    clone = pickle.loads(pickle.dumps(monitor))
    assert clone.update(events[6000:]) == monitor.update(events[6000:]) != []


def test_a_basket_later_in_the_batch_does_not_affect_an_earlier_review():
    rng = random.Random(0)
    events = [{"item": round(rng.uniform(1, 900), 2), "kind": n % 3} for n in range(1500)]
    one_batch, two_batches = Monitor(), Monitor()
    one_batch.update([*events, ["a", "b"]])
    two_batches.update(events)
    two_batches.update([["a", "b"]])
    assert one_batch.roles() == two_batches.roles()
    assert one_batch.roles()["item"].role == "number"


def test_a_large_batch_does_not_inflate_the_dictionary_of_a_small_window():
    events = [{"ref": f"r{n}", "session": f"s{n}", "kind": n % 3} for n in range(12_000)]
    monitor = Monitor(window=200, slide=200)
    monitor.learn(events)
    assert len(monitor.model.stream.dictionary.texts) < len(events) / 2
