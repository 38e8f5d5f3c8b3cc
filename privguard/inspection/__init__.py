"""What a model's file stores: sums and their solver, split points, and members' own records."""
