"""Conversion of Debezium's changes to rows and retractions, with a key or without one."""
