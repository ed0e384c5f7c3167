"""The HMAC-chained log: writing it, verifying it and reading its story."""
