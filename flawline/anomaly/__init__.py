"""Models that learn from good parts only, and mark whatever is unlike them."""
