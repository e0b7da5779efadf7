import io
import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager

import av
import numpy as np
from PIL import Image

from flawline.detections import Detections
from flawline.drawn_parts import draw_part
from flawline.geometry import from_xyxy
from flawline.v1.inspection_pb2 import ResultFilter
from flawline_services import messages
from flawline_services.index import open_index
from flawline_services.running import running_plant
from flawline_services.setups import LiveSetups
from flawline_services.stages import Stages
from flawline_services.worker import LineWorker

COMMAND = [sys.executable, "-m", "flawline_cli"]


def flawline(*arguments, status=0, **options):
    """Run the command as a user would. No input may lead to a traceback."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


@contextmanager
def in_background(*arguments):
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    with process:
        try:
            yield process
        finally:
            process.terminate()


def printed(process, name):
    """What `flawline run` prints after `name:` as it starts."""
    return next(line.split(": ", 1)[1].strip() for line in process.stdout if line.startswith(f"{name}: "))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


def json_lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def recorded(plant, **wanted):
    with closing(open_index(plant)) as index:
        return [messages.to_json(result) for result in index.every(ResultFilter(**wanted))]


def run_until_idle(plant):
    with running_plant(plant, threading.Event(), until_idle=True) as running:
        running.wait_until_idle()
    return recorded(plant)


def worker_of(plant, backends):
    stages = Stages.in_process(plant, backends.store)
    return LineWorker(plant.lines[0], stages, LiveSetups(plant, stages, backends), backends)


def judgement(result):
    """What must be the same through every way in."""
    fields = result if isinstance(result, dict) else result.to_json()
    fields = fields | {"defects": [defect | {"camera": None} for defect in fields["defects"]]}
    return json.loads(json.dumps({key: fields[key] for key in ("verdict", "reason", "score", "model", "defects")}))


def boxes(*rows):
    """Detections from rows of left, top, right, bottom, and optionally a score and a class id."""
    table = np.array([(*row, *(1, 0)[len(row) - 4 :]) for row in rows], float).reshape(-1, 6)
    return Detections(from_xyxy(table[:, :4]), table[:, 4], table[:, 5].astype(int))


def saved(picture, format, **options):
    buffer = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(buffer, format, **options)
    return buffer.getvalue()


def flanges(defect_counts, seed=7):
    rng = np.random.default_rng(seed)
    return [draw_part(rng, count)[0] for count in defect_counts]


def write_video(target, pictures, pause=0.0, **options):
    with av.open(str(target), "w", **options) as video:
        stream = video.add_stream("libx264", rate=25, options={"crf": "12", "tune": "zerolatency", "g": "5"})
        for picture in pictures:
            if not stream.codec_context.is_open:
                stream.height, stream.width = picture.shape
            video.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "gray")))
            time.sleep(pause)
        video.mux(stream.encode())
