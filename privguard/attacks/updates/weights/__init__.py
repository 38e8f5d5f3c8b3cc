"""Reading the change of the weights, which whoever receives each version of a model can see."""
