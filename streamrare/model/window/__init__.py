"""The sliding window of events, and its watermark."""
