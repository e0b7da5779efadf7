"""Parts on a belt that has no trigger: `picking` chooses the frames, and `tracking` gives each part one verdict."""
