"""A fitted model stores sums over its members. They are equations in the candidates' coins, and can be solved."""
