"""What readers return, and the little that writers share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import SupportsFloat

from flawline.data.dataset import Problem, Shape, Size, Split
from flawline.data.layout import GOOD_NAMES, fold
from flawline.data.parsing import LabelError, as_number


@dataclass(frozen=True, slots=True)
class Entry:
    """What a label file says about one image."""

    format: str  # empty where the file does not show it
    file: Path
    names: tuple[str, ...] = ()  # the paths that the image may have, likeliest first
    size: Size | None = None  # as stated
    shapes: tuple[Shape, ...] = ()
    split: Split | None = None
    one_of_many: bool = False  # the file is about many images, so its own name says nothing of this one
    fractions: bool = False  # the points are fractions of the image's width and height
    fault: Problem | None = None  # why the image cannot be used

    def with_shapes(self, read: Callable[[], Iterable[Shape]]) -> "Entry":
        """All of the image's shapes or, if one of them cannot be understood, none and a fault."""
        try:
            return replace(self, shapes=tuple(read()))
        except LabelError as error:
            return self.refused(str(error), "bad-label", error.line)

    def with_tags(self, tags: Iterable[object]) -> "Entry":
        """An image that is only tagged, as "scratched" for instance, is not a good part."""
        other = [str(tag) for tag in tags if fold(str(tag)) not in GOOD_NAMES]
        if self.shapes or self.fault or not other:
            return self
        return self.refused(f'it is tagged "{other[0]}" and has no shape. Draw the defect, or tag it "good"')

    def refused(self, reason: str, kind: str = "unlabelled", line: int | None = None) -> "Entry":
        message = f"{self.names[0]}: {reason}" if self.one_of_many and self.names else reason
        return replace(self, fault=Problem(self.file, message, kind, left_out=True, line=line))


def stated_size(width: object, height: object) -> Size | None:
    """Tools write zero, or nothing, when they do not know."""
    size = round(as_number(width) or 0), round(as_number(height) or 0)
    return size if min(size) > 0 else None


def decimal(value: SupportsFloat, places: int = 3) -> str:
    """Without trailing zeros, since many tools read whole pixels as integers."""
    return f"{round(float(value), places) + 0.0:.{places}f}".rstrip("0").rstrip(".")


def write_lines(file: Path, lines: Iterable[str]) -> None:
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", newline="\n")
