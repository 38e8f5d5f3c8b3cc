"""Training the models of a game, for one defense or for a sweep of them."""
