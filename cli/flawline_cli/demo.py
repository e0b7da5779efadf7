"""`flawline demo`: the whole job, on drawn parts."""

import itertools
import shlex
import sys
import threading
import time
import webbrowser
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import numpy as np
import typer

import flawline
from flawline.drawing import annotate
from flawline.drawn_parts import draw_part, write_labelled_parts
from flawline.errors import FlawlineError
from flawline.files import write_replacing
from flawline.images import decode, encode_jpeg
from flawline_cli.output import tally
from flawline_cli.results import print_results
from flawline_cli.training import progress_bar, save_and_describe

if TYPE_CHECKING:
    from flawline.v1.results_pb2 import Result
    from flawline_services.store import Store

_PLANT = """\
data: ./plant-data
products:
  flange:
    model: ./flange.flawline
    specification:
      mm_per_pixel: 0.25
      classes: {pit: {review: 0.15}, scratch: {review: 0.15}, stain: {review: 0.15}}  # a person decides faint ones
lines:
  - name: line-1
    product: flange
    cameras:
      - {name: top, source: ./incoming}
gateway: {listen: 127.0.0.1:0}  # any free port
"""
_DEFECTS_ON_THE_LINE = (0, 1, 2, 3, 1, 0, 0, 2)
_COLUMNS = 4
_MOST_PARTS = 3000  # so that a forgotten demo does not fill the disk
_HEAD_START = 200  # parts, so that every page has something to show
_TAKT_S = 0.7


def demo(
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder.  [default: flawline-demo]")] = None,
    minutes: Annotated[float, typer.Option(metavar="M", help="To train for.")] = 1,
) -> None:
    """Draw parts, train on them, run a line and show it in the console."""
    from flawline.v1.inspection_pb2 import ResultFilter
    from flawline_services.index import open_index
    from flawline_services.plant import load_plant
    from flawline_services.running import running_plant
    from flawline_services.store import open_store

    folder = out or _unused_folder()
    if folder.exists() and any(folder.iterdir()):
        raise FlawlineError(f"{folder} is not empty. Name a new folder.")

    print(f"1. Drawing labelled flanges into {folder / 'parts'}", flush=True)
    write_labelled_parts(folder / "parts/train", 240, seed=1)
    write_labelled_parts(folder / "parts/val", 90, seed=2)

    print("\n2. Training", flush=True)
    with progress_bar() as progress:
        model = flawline.train(folder / "parts", minutes=minutes, progress=progress)
    save_and_describe(model, folder / "flange.flawline")

    print("\n3. Running a line on new parts, and on one file that the camera cut short", flush=True)
    _fill_incoming(folder / "incoming")
    (folder / "plant.yaml").write_text(_PLANT)
    plant = load_plant(folder / "plant.yaml")
    with running_plant(plant, threading.Event(), until_idle=True) as running:
        running.wait_until_idle()
    with closing(open_index(plant)) as index:
        results = list(index.every(ResultFilter()))
    print_results(results)
    print(tally(running.recorded))

    picture = folder / "results.jpg"
    picture.write_bytes(_overview([result for result in results if result.HasField("score")], open_store(plant)))
    print(f"The pictures are in {picture}.")
    if sys.stdout.isatty():
        print("\n4. Keeping the line running, with its console", flush=True)
        with suppress(KeyboardInterrupt), running_plant(plant, threading.Event()) as running:
            print(f"The console is at {running.addresses['console']}. Ctrl-C stops the line.", flush=True)
            threading.Thread(target=webbrowser.open, args=[running.addresses["console"]], daemon=True).start()
            keep_feeding(folder / "incoming")
    print(f"\nTo go on, run this, open the console that it names, and copy images into {folder / 'incoming'}:")
    print(f"  flawline run {shlex.quote(str(folder / 'plant.yaml'))}")


def keep_feeding(folder: Path) -> NoReturn:
    """Mostly good parts, some bad ones, and some whose defect is too faint for the model to be sure."""
    rng = np.random.default_rng(4)
    for number in range(_MOST_PARTS):
        defects = int(rng.choice(3, p=(0.91, 0.06, 0.03)))
        good, bad = (draw_part(np.random.default_rng(1000 + number), count)[0] for count in (0, defects))
        strength = rng.uniform(0.2, 0.45) if rng.random() < 0.5 else 1
        picture = (good + strength * (bad.astype(float) - good)).astype(np.uint8)
        write_replacing(folder / f"SN{10001 + number}.jpg", encode_jpeg(picture))
        time.sleep(_TAKT_S if number > _HEAD_START else 0)
    while True:
        time.sleep(1)


def _unused_folder() -> Path:
    names = itertools.chain(["flawline-demo"], (f"flawline-demo-{number}" for number in itertools.count(2)))
    return next(folder for folder in map(Path, names) if not folder.exists())


def _fill_incoming(folder: Path) -> None:
    folder.mkdir()
    rng = np.random.default_rng(3)
    for number, defects in enumerate(_DEFECTS_ON_THE_LINE, 1):
        (folder / f"part-{number}.jpg").write_bytes(encode_jpeg(draw_part(rng, defects)[0]))
    (folder / "part-9.jpg").write_bytes(encode_jpeg(draw_part(rng, 0)[0])[:5000])


def _overview(results: list["Result"], store: "Store") -> bytes:
    """The recorded frames with their recorded verdicts, side by side."""
    from flawline_services import messages
    from flawline_services.evidence import read_evidence

    tiles = []
    for result in results:
        frame = decode(read_evidence(result.image, store))
        tile = annotate(frame, messages.VERDICTS[result.verdict], messages.defects_of(result))
        tiles.append(np.pad(tile, ((3, 3), (3, 3), (0, 0)), constant_values=255))
    tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % _COLUMNS)
    return encode_jpeg(np.vstack([np.hstack(tiles[i : i + _COLUMNS]) for i in range(0, len(tiles), _COLUMNS)]), 85)
