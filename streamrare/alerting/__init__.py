"""Decide which findings become alerts, and account for all the others."""
