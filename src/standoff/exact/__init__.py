"""Complete search: a lower and an upper bound on the distance that meet."""
