"""Runs a monitor: the processing loop, its delivery stage, and the application around them."""
