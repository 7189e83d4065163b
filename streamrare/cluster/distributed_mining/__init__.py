"""Exact mining over many windows (shards), by summing their counts. No event leaves its shard."""
