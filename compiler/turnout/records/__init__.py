"""A job's record: its types, its store, and what is redacted from it."""
