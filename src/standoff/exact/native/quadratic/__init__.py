"""A semidefinite bound for one dense hidden layer, and the search that it drives."""
