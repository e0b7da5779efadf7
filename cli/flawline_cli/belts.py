"""`flawline inspect` on a video of a belt, part by part."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from flawline.belts.inspecting import BeltInspection
from flawline.belts.layout import CountLine, Layout
from flawline.errors import FlawlineError, suggest
from flawline.files import printable
from flawline.model import Model
from flawline.specification import Specification
from flawline.verdicts import result_json
from flawline.video import is_video_name, read_pictures
from flawline_cli.output import check_writable, say


def layout_of(
    count_line: str | None, find: Literal["background", "model"] | None, every: int | None, good_classes: Sequence[str]
) -> Layout:
    example = "--count-line 320,0,320,480"
    if count_line is None:
        raise FlawlineError(f"--find, --every and --good-class follow parts over a line. Add one, such as {example}.")
    try:
        left, top, right, bottom = map(float, re.split(r"[\s,;\[\]()]+", count_line.strip("[]() ")))
    except ValueError:
        left = top = right = bottom = 0
    if not 1 <= math.dist((left, top), (right, bottom)) < 1e6:
        raise FlawlineError(f'The count line is "{printable(count_line)}"; expected two points, such as {example}.')
    if find == "model" and not good_classes:
        raise FlawlineError("With --find model, every class is a part. Name those that pass with --good-class.")
    return Layout(find or ("model" if good_classes else "background"), CountLine((left, top), (right, bottom)), every)


def inspect_belts(
    model: Model, videos: Sequence[Path], layout: Layout, good_classes: Sequence[str], annotate: Path | None
) -> Iterator[dict[str, Any]]:
    """The JSON object of each part."""
    for label in sorted({*good_classes} - {*model.classes}):
        raise FlawlineError(f'--good-class: the model has no class "{label}". {suggest(label, model.classes)}')
    for path in videos:
        if path.is_dir() or not is_video_name(path.name):
            raise FlawlineError(f"{printable(path)} is not a video, and parts are followed only through videos.")
    targets = _targets(videos, annotate) if annotate else [None] * len(videos)
    specification = Specification(model.card.thresholds, good_classes=good_classes, rotated=model.card.view.rotated)
    for path, target in zip(videos, targets, strict=True):
        inspection, name, count = BeltInspection(model, layout, specification, bool(target)), printable(path), 0
        for outcome in inspection.outcomes(read_pictures(path)):
            count += 1
            judged, first = outcome.judgement, next(iter(outcome.sights), None)
            source, part_id = f"{name}#{first.number}" if first else name, f"{name}/{outcome.name}"
            defects = [defect.to_json() for defect in judged.defects]
            fields = result_json(source, part_id, model.hash, judged.verdict, judged.reason, judged.score, defects)
            yield fields | {"region": first and first.region, "frames": sorted(each.number for each in outcome.sights)}
        if not count:
            say(f"{name}: no part was seen to cross the count line.")
        if inspection.short_of_the_line:
            say(f"{name}: {inspection.short_of_the_line} in view at the end had not reached the count line.")
        if strays := inspection.tracker.belt.strays:
            say(f"{name}: {strays:,} times, a defect was found on no part. It counts against none.")
        if target:
            inspection.write_video(path, target)


def _targets(videos: Sequence[Path], folder: Path) -> list[Path]:
    """Two videos of one name must not share a file."""
    targets: list[Path] = []
    for copy, path in enumerate(videos, 1):
        is_taken = any(path.stem.lower() == other.stem.lower() for other in videos[: copy - 1])
        targets.append(folder / f"{path.stem}{f'.{copy}' * is_taken}.annotated.mp4")
        check_writable(targets[-1])
    return targets
