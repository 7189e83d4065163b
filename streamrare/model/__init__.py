"""The model of the sliding window: its events, itemsets, dependencies, rules and entities."""
