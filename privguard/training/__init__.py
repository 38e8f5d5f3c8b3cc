"""Recipes, and the loops that train torch modules by them."""
