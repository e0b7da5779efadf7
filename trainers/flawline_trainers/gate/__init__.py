"""The gate between a retrained model and the line: it compares the exported candidate with the live model."""

from flawline_trainers.gate.bench import Bench
from flawline_trainers.gate.comparison import Comparison, compare
from flawline_trainers.gate.report import render_page

__all__ = ["Bench", "Comparison", "compare", "render_page"]
