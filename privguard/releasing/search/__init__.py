"""Finding the most useful model that is likely to pass, for `release`."""
