"""Preloads the modules and kernels of a run, so that a process forked afterwards starts at once."""

import kafka  # noqa: F401
import river.drift  # noqa: F401

import streamrare.cli
import streamrare.runtime.application
from tests.runtime.events import compute_expected_alerts, take_events

dict(streamrare.cli.streamrare.commands)
compute_expected_alerts(take_events(6000), window=3000)
