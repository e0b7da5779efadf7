"""Training: a plan made from the data, one loop for every recipe, and a measured export."""
