"""Auditing a model that the user trained: the routes to its evidence, and the checks on them."""
