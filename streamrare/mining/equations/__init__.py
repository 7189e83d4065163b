"""Fit and discover polynomial equations between numeric fields."""
