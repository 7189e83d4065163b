"""Durable state of a run: the monitor's snapshot, the batch log, the position and the outbox."""
