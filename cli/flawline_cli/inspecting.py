"""`flawline inspect`."""

import os
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

import flawline
from flawline.errors import FlawlineError, ImageError
from flawline.files import printable
from flawline.images import ImageSource, encode_jpeg, find_images
from flawline.threads import map_ordered
from flawline.verdicts import Verdict
from flawline.video import encode_frame, is_video_name, read_video
from flawline_cli.options import ModelPath
from flawline_cli.output import SOME_INPUT_FAILED, print_json, print_verdict, say, tally

_ANNOTATED = ".annotated.jpg"


@dataclass(frozen=True)
class _Input:
    source: str
    name: str  # of its annotated picture, below the folder for those
    image: ImageSource | ImageError


def inspect(
    model: ModelPath,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Images, folders and videos.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    min_score: Annotated[
        float | None, typer.Option(metavar="S", min=0, max=1, help="List fainter defects too; verdicts stay.")
    ] = None,
    annotate: Annotated[Path | None, typer.Option(metavar="DIR", help="Write each picture with its defects.")] = None,
    bit_depth: Annotated[
        int | None, typer.Option(metavar="N", min=8, max=16, help="The bits that the camera uses of a 16-bit file.")
    ] = None,
) -> None:
    """Give each image a verdict."""
    loaded = flawline.load(model)
    if annotate:
        annotate.mkdir(parents=True, exist_ok=True)

    def finish(pair: tuple[_Input, flawline.Result]) -> flawline.Result:
        item, result = pair
        if isinstance(item.image, ImageError):
            return replace(result, source=item.source, reason=str(item.image))
        if annotate:
            with suppress(ImageError):
                picture = encode_jpeg(result.annotated())
                (annotate / item.name).parent.mkdir(parents=True, exist_ok=True)
                (annotate / item.name).write_bytes(picture)
        return result if result.source else replace(result, source=item.source)

    waiting: deque[_Input] = deque()

    def images() -> Iterator[ImageSource]:
        for item in _with_distinct_names(_inputs(paths)) if annotate else _inputs(paths):
            waiting.append(item)
            yield b"" if isinstance(item.image, ImageError) else item.image

    results = loaded.inspect_many(images(), min_score=min_score, bit_depth=bit_depth)
    pairs = ((waiting.popleft(), result) for result in results)
    counts = Counter[str]()
    for result in map_ordered(finish, pairs) if annotate else map(finish, pairs):
        counts[result.verdict] += 1
        if as_json:
            print_json(result.to_json())
        else:
            print_verdict(result.verdict, result.source, result.reason)
            for defect in result.defects if min_score is not None else ():
                print_verdict("", f"  {defect.label} {defect.score:.2f} at {', '.join(f'{x:.0f}' for x in defect.box)}")
    if not counts:
        raise FlawlineError(f"There are no JPEG, PNG, BMP, TIFF or WebP images in {', '.join(map(str, paths))}.")
    say(tally(counts))
    if counts[Verdict.NOT_INSPECTED]:
        raise typer.Exit(SOME_INPUT_FAILED)


def _inputs(paths: list[Path]) -> Iterator[_Input]:
    for path in paths:
        if path.is_dir():
            for file in find_images(path):
                if not file.name.endswith(_ANNOTATED):
                    yield _Input("", str(file).removeprefix(f"{path}{os.sep}"), file)
        elif is_video_name(path.name):
            for number, picture in enumerate(read_video(path), 1):
                image = picture if isinstance(picture, ImageError) else encode_frame(picture)
                yield _Input(f"{printable(path)}#{number}", f"{path.stem}/{number:06}.jpg", image)
        else:
            yield _Input("", path.name, path)


def _with_distinct_names(inputs: Iterator[_Input]) -> Iterator[_Input]:
    """a.jpg and a.png, or two folders' a.jpg, must not share a picture."""
    taken: set[str] = set()
    for item in inputs:
        stem = item.name.rpartition(".")[0] or item.name
        name, copy = stem + _ANNOTATED, 1
        while name.lower() in taken:
            copy += 1
            name = f"{stem}.{copy}{_ANNOTATED}"
        taken.add(name.lower())
        yield replace(item, name=name)
