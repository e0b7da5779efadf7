"""Labelled images: reading them in any format, and choosing those to train on."""

from flawline.data.reading import read_dataset
from flawline.data.selection import fingerprint, read_for_training, train_val, usable

__all__ = ["fingerprint", "read_dataset", "read_for_training", "train_val", "usable"]
