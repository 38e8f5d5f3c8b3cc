"""Attacks on what a model's file holds."""
