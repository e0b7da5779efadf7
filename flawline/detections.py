"""The one type in which detectors, labels, metrics and drawing exchange boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flawline.geometry import Floats, Indices


@dataclass(frozen=True, eq=False)
class Detections:
    """A clean part is a value of length zero. Labels are detections that score 1."""

    boxes: Floats  # (N, 5), as in flawline.geometry
    scores: Floats  # (N,) in [0, 1]
    class_ids: Indices  # (N,) positions in the model's class list

    def __post_init__(self) -> None:
        count = len(self.scores)
        if self.boxes.shape != (count, 5) or self.class_ids.shape != (count,):
            raise ValueError(
                f"expected boxes ({count}, 5) and class ids ({count},), "
                f"got {self.boxes.shape} and {self.class_ids.shape}"
            )

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros((0, 5)), np.zeros(0), np.zeros(0, np.int64))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) < 2:
            return parts[0] if parts else cls.empty()
        return cls(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.class_ids for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, keep: NDArray[Any] | list[int] | slice) -> Self:
        return type(self)(self.boxes[keep], self.scores[keep], self.class_ids[keep])

    def strongest_first(self) -> Self:
        return self[np.argsort(-self.scores, kind="stable")]

    def moved(self, across: float, down: float) -> Self:
        return type(self)(self.boxes + np.array([across, down, 0, 0, 0]), self.scores, self.class_ids)

    def scaled(self, across: float, down: float) -> Self:
        """For a resized frame, whose two factors differ only by rounding."""
        return type(self)(self.boxes * (across, down, across, down, 1), self.scores, self.class_ids)
