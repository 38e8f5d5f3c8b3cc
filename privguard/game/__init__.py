"""The membership game: its coins, its canaries and its most exposed records."""
