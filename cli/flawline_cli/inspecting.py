"""`flawline inspect`."""

import os
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import typer

import flawline
from flawline.errors import FlawlineError, ImageError
from flawline.files import printable
from flawline.images import ImageSource, encode_jpeg, find_files, is_image_name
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
    count_line: Annotated[
        str | None, typer.Option(metavar="X,Y,X,Y", help="Follow parts through videos, and judge each at this line.")
    ] = None,
    find: Annotated[
        Literal["background", "model"] | None,
        typer.Option(help="How parts are found; by default against the background, or with --good-class by the model."),
    ] = None,
    good_class: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A class of whole parts that pass. May be repeated.")
    ] = None,
    every: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Inspect one frame in N; by default as the speed needs.")
    ] = None,
) -> None:
    """Give a verdict to each image, or to each part on a belt."""
    loaded, counts = flawline.load(model), Counter[str]()
    if annotate:
        annotate.mkdir(parents=True, exist_ok=True)
    on_a_belt = count_line is not None or find or good_class or every
    if on_a_belt:
        from flawline_cli.belts import inspect_belts, layout_of

        if min_score is not None:
            raise FlawlineError(
                "--min-score lists the faint defects of single frames, and cannot go with --count-line."
            )
        layout = layout_of(count_line, find, every, good_class or ())
        results = inspect_belts(loaded, paths, layout, good_class or (), annotate)
    else:
        results = (result.to_json() for result in _inspect_frames(loaded, paths, min_score, annotate, bit_depth))
    for result in results:
        counts[result["verdict"]] += 1
        if as_json:
            print_json(result)
            continue
        print_verdict(result["verdict"], result["part_id"], result["reason"])
        for defect in result["defects"] if min_score is not None else ():
            place = ", ".join(f"{x:.0f}" for x in defect["box"])
            print_verdict("", f"  {defect['label']} {defect['score']:.2f} at {place}")
    if not counts and not on_a_belt:
        raise FlawlineError(f"There are no JPEG, PNG, BMP, TIFF or WebP images in {', '.join(map(str, paths))}.")
    say(tally(counts))
    if counts[Verdict.NOT_INSPECTED]:
        raise typer.Exit(SOME_INPUT_FAILED)


def _inspect_frames(
    model: flawline.Model, paths: list[Path], min_score: float | None, annotate: Path | None, bit_depth: int | None
) -> Iterator[flawline.Result]:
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

    results = model.inspect_many(images(), min_score=min_score, bit_depth=bit_depth)
    pairs = ((waiting.popleft(), result) for result in results)
    return map_ordered(finish, pairs) if annotate else map(finish, pairs)


def _inputs(paths: list[Path]) -> Iterator[_Input]:
    for path in paths:
        if path.is_dir():
            others: list[Path] = []
            for file in find_files(path):
                if not is_image_name(file.name):
                    others.append(file)
                elif not file.name.endswith(_ANNOTATED):
                    yield _Input("", str(file).removeprefix(f"{path}{os.sep}"), file)
            _say_skipped(path, others)
        elif is_video_name(path.name):
            for number, picture in enumerate(read_video(path), 1):
                image = picture if isinstance(picture, ImageError) else encode_frame(picture)
                yield _Input(f"{printable(path)}#{number}", f"{path.stem}/{number:06}.jpg", image)
        else:
            yield _Input("", path.name, path)


def _say_skipped(folder: Path, files: list[Path]) -> None:
    for skipped, why in (
        ([file for file in files if is_video_name(file.name)], "a video is inspected only when it is named itself"),
        ([file for file in files if not is_video_name(file.name)], "the name has no image's ending"),
    ):
        if skipped:
            others = f" and {len(skipped) - 1:,} more" if len(skipped) > 1 else ""
            say(f"In {printable(folder)}, skipped {printable(skipped[0].relative_to(folder))}{others}: {why}.")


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
