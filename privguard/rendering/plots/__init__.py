"""Plots, drawn from reports alone."""
