"""Rare association rules: `search` finds those of one item, and `tracker` schedules searches."""
