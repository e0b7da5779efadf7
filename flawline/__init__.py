"""Visual inspection for production lines.

>>> model = flawline.train("steel/", minutes=5)  # or flawline.load("steel.flawline")
>>> model.inspect("coil.jpg").verdict
"""

from flawline.api import calibrate, export, train
from flawline.errors import FlawlineError, ImageError
from flawline.model import Model, Result, load
from flawline.verdicts import Defect, Verdict

__all__ = [
    "Defect",
    "FlawlineError",
    "ImageError",
    "Model",
    "Result",
    "Verdict",
    "calibrate",
    "export",
    "load",
    "train",
]
