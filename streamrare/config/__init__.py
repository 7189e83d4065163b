"""Configuration schemas, and their parsing and validation."""
