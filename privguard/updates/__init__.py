"""The update game: split the records, simulate updates, evaluate the attacks."""
