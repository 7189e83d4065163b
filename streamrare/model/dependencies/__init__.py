"""Approximate functional dependencies x → y, where x is the determinant and y the dependent.

`screening` discovers candidates from scratch at a review, `tracker` chooses which to count, and
`contingency_tables` keeps their counts exact. n(x), n(y) and n(xy) denote event counts.
"""
