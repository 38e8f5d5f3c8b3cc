"""A released model, and what `train` decides about it."""
