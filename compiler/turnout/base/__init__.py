"""Helpers that know nothing of routing: files, folders, text and time."""
