"""Retraining on new labels, and the gate that a new model must pass."""
