"""Per-entity state that outlives the window: habits and rolling aggregates.

A *habit* is the few values that one entity, such as a user, usually has in another field. Start at
`habit_records` for habits, and at `rolling_kernels` for the aggregates behind derived fields.
"""
