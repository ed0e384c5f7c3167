"""Trying the installed CLIs against a mock provider, with no key and no network."""
