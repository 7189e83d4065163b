"""Flatten nested events into rows of codes. `flattener` defines the result of every path."""
