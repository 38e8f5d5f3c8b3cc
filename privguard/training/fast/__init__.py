"""Fast paths that take the same steps as the general loop."""
