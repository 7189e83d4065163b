"""Exact counts of the window's frequent itemsets and their border. Start at `count_trie`."""
