"""Visual inspection for production lines."""
