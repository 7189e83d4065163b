"""A real run in the test's thread, with its metrics on a fake clock."""

from prometheus_client.parser import text_string_to_metric_families

from streamrare.common.records import Batch
from streamrare.config.parsing import parse_config
from streamrare.config.run import RunConfig
from streamrare.metrics import LoopMetrics
from streamrare.runtime.application import run_watch
from streamrare.sources import Source

EMPTY_BATCH = Batch(())


class MetricsHarness(Source):
    """Also the run's source. A test's generator yields batches, and asserts between them."""

    ready = True
    lag = None
    active_problems = ()
    buffered_line_count = 0

    def __init__(self, directory):
        super().__init__()
        self.now = 0.0
        self.directory = directory
        self.metrics = LoopMetrics(lambda: self.now)
        self.scraped_series = set()
        """Every series that was exported after a batch of `run_events`."""

    def __iter__(self):
        return iter(self._batches)

    def close(self):
        pass

    def run_batches(self, batches, observers=(), flags=None, **options):
        self._batches = batches
        config = parse_config(RunConfig, {"to": [str(self.directory / "alerts.jsonl")]} | options)
        observers = [self.metrics, lambda run, _: setattr(self, "run_view", run), *observers]
        return run_watch("events", config, source=self, observers=observers, flags=flags)

    def run_events(self, events, batch_size=5000, **options):
        """Follow each batch with enough idle steps to update every metric."""

        def iter_batches():
            for start in range(0, len(events), batch_size):
                yield Batch(events[start : start + batch_size])
                for _ in range(20):
                    self.now += 100
                    yield EMPTY_BATCH
                self.scraped_series |= self.scrape_metrics().keys()

        return self.run_batches(iter_batches(), **options)

    def scrape_metrics(self):
        return parse_samples(self.metrics.render_metrics().decode())

    def __getitem__(self, name):
        """Return the sum of the series of the metric `name`."""
        values = [value for key, value in self.scrape_metrics().items() if key[0] == name]
        assert values, name
        return sum(values)

    @property
    def health(self):
        """`(status, is alive, is ready)`."""
        return (
            self.metrics.status,
            self.metrics.get_liveness_error() is None,
            self.metrics.get_readiness_error() is None,
        )


def parse_samples(text):
    """Return the values by `(name without prefix, *label values in order of label name)`."""
    return {
        (s.name.removeprefix("streamrare_"), *(v for _, v in sorted(s.labels.items()))): s.value
        for family in text_string_to_metric_families(text)
        for s in family.samples
    }
