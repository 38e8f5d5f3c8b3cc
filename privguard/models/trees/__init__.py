"""What `coarsen` and `strip` do to a tree model."""
