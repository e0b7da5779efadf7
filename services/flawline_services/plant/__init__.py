"""The plant file: products, lines and the servers that they run on."""

from flawline_services.plant.loading import load_plant
from flawline_services.plant.schema import Camera, Line, Plant

__all__ = ["Camera", "Line", "Plant", "load_plant"]
