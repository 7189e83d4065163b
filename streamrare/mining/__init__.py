"""Batch mining methods that run on demand over the window of a stream."""
