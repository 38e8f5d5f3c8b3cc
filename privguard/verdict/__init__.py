"""Holding a report to a policy."""
