"""Auditing a release against the one before it, for an attacker who holds both."""
