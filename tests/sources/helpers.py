"""Helpers that read a source and extract the contents of its batches."""

import json
import time

from streamrare.sources import open_source


def read_batches(location, **options):
    """Return all batches of the finite source at `location`."""
    with open_source(str(location), **options) as source:
        return list(source)


def get_events(batches):
    return [event for batch in batches for event in batch.events]


def get_numbers(batches):
    """Return the field `n` of each event. An encoded event has it as a list of strings."""
    numbers = (event["n"] for event in get_events(batches))
    return [int(n[0]) if isinstance(n, list) else n for n in numbers]


def get_positions(batches):
    return [position for batch in batches for position in batch.positions]


def get_rejects(batches):
    return [reject for batch in batches for reject in batch.rejects]


def round_trip_cursor(cursor):
    """Return `cursor` after JSON serialization, as when it is stored and loaded."""
    return json.loads(json.dumps(cursor))


class SourceReader:
    """Reads an unbounded source incrementally, and keeps its latest cursor."""

    def __init__(self, location, **options):
        self.source = open_source(str(location), **options)
        self.cursor = None
        self._batches = iter(self.source)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.source.close()

    def read_until(self, predicate):
        """Read and return batches until `predicate(batches)` is true, with a timeout of 60 s."""
        batches, deadline = [], time.monotonic() + 60
        while not predicate(batches):
            assert time.monotonic() < deadline, f"timed out after {get_events(batches)[-5:]}"
            batches.append(next(self._batches))
            self.cursor = round_trip_cursor(batches[-1].cursor)
        return batches

    def read_numbers(self, count):
        return get_numbers(self.read_until(lambda batches: len(get_events(batches)) >= count))

    def read_until_idle(self):
        return self.read_until(
            lambda batches: batches and not batches[-1].events and not batches[-1].rejects
        )

    def read_until_reported(self, problem):
        return self.read_until(lambda _: self.source.problems[problem])
