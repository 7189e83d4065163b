"""Encode data frames and Arrow tables by column."""
