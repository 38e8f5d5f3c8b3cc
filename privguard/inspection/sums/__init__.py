"""Reading the sums over its members that each kind of model stores. None of it is told who they are."""
