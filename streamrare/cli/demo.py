"""`streamrare demo`."""

import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from streamrare.cli.logs import configure_logging, is_json_logging, log
from streamrare.cli.options import CLUSTER_OPTIONS, add_struct_options, config_option, load_config
from streamrare.cli.terminal import format_count, replace_unsupported_symbols, style_text
from streamrare.cli.watch import run_watch_command
from streamrare.common.errors import ConfigError
from streamrare.config.kafka import parse_kafka_url
from streamrare.config.run import RunConfig
from streamrare.demo import EVENTS_PER_CYCLE, generate_payments
from streamrare.demo.incidents import DetectionTracker
from streamrare.demo.traffic import Payment, format_timestamp
from streamrare.runtime.signals import handle_signals
from streamrare.sources.generated import GeneratedSource

if TYPE_CHECKING:
    from streamrare.observer import RunView, StepResult

LIVE_EVENTS_PER_SECOND = 500
INITIAL_BURST_EVENTS = 17_000
"""Emitted without throttling, so that the first incident comes within seconds."""
FIXED_OPTIONS = {"follow": False, "until_end": False, "learn": None, "state": None, "name": "demo"}
"""A config file may be a real monitor's, whose state and name the demo must not use."""


@click.command()
@click.option("--seed", default=0, envvar="STREAMRARE_SEED", help="Seeds the generated payments.")
@click.option(
    "--rate",
    type=click.IntRange(min=1, max=10**9),
    envvar="STREAMRARE_RATE",
    help=f"Events per second. By default {LIVE_EVENTS_PER_SECOND} with --listen or --endless, and"
    " otherwise unlimited.",
)
@click.option(
    "--endless",
    is_flag=True,
    envvar="STREAMRARE_ENDLESS",
    help="Run until stopped, with current timestamps, and repeat the incidents.",
)
@click.option(
    "--feed",
    metavar="URL",
    envvar="STREAMRARE_FEED",
    help="Write the payments to kafka://HOST:PORT/TOPIC, and do not watch them.",
)
@config_option
@add_struct_options(RunConfig, exclude=("format", *CLUSTER_OPTIONS, *FIXED_OPTIONS))
def demo(seed: int, rate: int | None, endless: bool, feed: str | None, **options: Any) -> None:
    """Watch generated payments with a few planted incidents."""
    options |= FIXED_OPTIONS
    config = load_config(RunConfig, options)
    is_live = config.listen is not None and not feed
    payments = generate_payments(seed, endless=endless)
    source = GeneratedSource(
        _set_current_time(payments) if endless else payments,
        length=None if endless else EVENTS_PER_CYCLE,
        rate=rate or (LIVE_EVENTS_PER_SECOND if is_live or endless else None),
        unthrottled_count=INITIAL_BURST_EVENTS,
        stays_open=is_live and sys.stderr.isatty(),
    )
    if feed:
        _produce_to_kafka(source, feed, config)
        return
    tracker, event_count = DetectionTracker(), 0

    def observe(run: RunView, step: StepResult) -> None:
        nonlocal event_count
        event_count = run.event_count
        tracker.add([*step.alerts, *step.silenced_alerts])

    run_watch_command("demo", options, source, [observe])
    _print_outcomes(tracker, event_count)


def _set_current_time(payments: Iterator[Payment]) -> Iterator[Payment]:
    return (payment | {"time": format_timestamp(datetime.now(UTC))} for payment in payments)


def _produce_to_kafka(source: GeneratedSource, url: str, config: RunConfig) -> None:
    location = parse_kafka_url(url)
    if len(location.topics) > 1:
        raise ConfigError(f"{url}: the demo feeds one topic")
    configure_logging(config.log_format)
    with handle_signals(reload_on_sighup=False) as flags:
        from streamrare.runtime.kafka_feed import feed_topic

        sent_count = feed_topic(source, location, config.kafka, flags)
    log.info("sent %s to %s", format_count(sent_count, "payment"), location)


def _print_outcomes(tracker: DetectionTracker, event_count: int) -> None:
    """Print which of the injected incidents in the first `event_count` events were detected."""
    outcomes = tracker.list_outcomes(event_count)
    found_count = sum(outcome.result == "found" for outcome in outcomes)
    other_count = tracker.other_alert_count
    others = format_count(other_count, "other alert") if other_count else "no other alert"
    headline = f"Found {found_count} of the {len(outcomes)} planted incidents, with {others}"
    if is_json_logging():
        log.info("%s", headline, extra={"incidents": [outcome._asdict() for outcome in outcomes]})
        return
    click.echo(f"\n{style_text(headline, bold=True)}", err=True)
    for title, result, seq in outcomes:
        mark = (
            style_text(replace_unsupported_symbols("✓"), fg="green")
            if result == "found"
            else style_text("-", fg="red")
        )
        note = result if seq is None else f"found at event {seq:,}"
        click.echo(f"  {mark} {title}  {style_text(note, dim=True)}", err=True)
