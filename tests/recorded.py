"""Plants with parts on record, for the tests of replays, complaints, shadow models and retention."""

import itertools
import re
from dataclasses import replace

from flawline.images import encode_jpeg
from flawline.modelfile import ModelFile
from flawline.v1.frames_pb2 import Frame
from flawline.v1.inspection_pb2 import ResultFilter
from flawline.v1.notes_pb2 import Note
from flawline.verdicts import Threshold
from flawline_services.plant import load_plant
from tests.helpers import flanges

_numbers = itertools.count()


def lax(model):
    """The same network under thresholds that nothing reaches."""
    thresholds = dict.fromkeys(model.classes, Threshold(1.0, 1.0))
    return ModelFile.pack(replace(model.card, thresholds=thresholds), model.file.graph, model.file.weights)


def plant_with(folder, file, product="", line="cameras: [{name: top}]", extra=""):
    """One line `a`, whose product `flange` starts with this model file."""
    (folder / "first.flawline").write_bytes(file.content)
    (folder / "plant.yaml").write_text(
        f"products:\n  flange: {{model: ./first.flawline, {product}}}\n"
        f"lines:\n  - {{name: a, product: flange, {line}}}\n"
        f"gateway: {{listen: 127.0.0.1:0}}\n{extra}"
    )
    return load_plant(folder / "plant.yaml")


def s3_and_database(cluster):
    """Without Kafka, which takes seconds to join and plays no part here."""
    return "".join(re.findall(r"^(?:s3|database):.*\n(?: .*\n)*", cluster, re.MULTILINE))


def frame(image, part_id=None, camera="top", **fields):
    name = f"f{next(_numbers)}"
    made = Frame(frame_id=name, line="a", camera=camera, source=name, part_id=part_id or name, image=image, **fields)
    made.captured_at.GetCurrentTime()
    return made


def pictures(defect_counts, seed=7):
    return [encode_jpeg(part) for part in flanges(defect_counts, seed)]


def results_of(records):
    return list(records.index.every(ResultFilter()))


def add_note(records, result, **kind):
    records.notes.add(Note(by="ana", line=result.line, product=result.product, result_id=result.result_id, **kind))
