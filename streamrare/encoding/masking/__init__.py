"""Replace secrets with keyed hashes (masks) before anything is stored."""
