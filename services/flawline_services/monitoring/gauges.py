"""How the whole plant stands at the moment."""

from collections.abc import Iterator
from functools import lru_cache

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from flawline_services.alarms import standing_alarms
from flawline_services.backends import Backends
from flawline_services.monitoring.probes import is_working
from flawline_services.plant import Plant
from flawline_services.pulses import Beat, latest_beats
from flawline_services.registry import Registry


class Gauges:
    def __init__(self, plant: Plant, backends: Backends) -> None:
        self._lines, self._backends = plant.lines, backends
        self._version = lru_cache(4 * len(plant.lines))(self._read_version)

    def lag(self) -> Iterator[Metric]:
        lag = _gauge("lag_frames", "Frames that are on the bus and not yet recorded.", "line")
        for line in self._lines:
            lag.add_metric([line.name], self._backends.bus.backlog(line.name))
        yield lag

    def progress(self) -> Iterator[Metric]:
        lines = _gauge("line_up", "Whether a worker is taking the line's frames.", "line")
        cameras = _gauge("camera_up", "Whether the camera is being read, and has no fault.", "line", "camera")
        frames = _gauge("camera_last_frame_timestamp_seconds", "When it last gave a frame.", "line", "camera")
        beats = {(beat.line, beat.camera): beat for beat in latest_beats(self._backends.index)}
        for line in self._lines:
            lines.add_metric([line.name], is_working(beats.get((line.name, ""), Beat(line.name, ""))))
            for name in ((line.name, camera.name) for camera in line.cameras if camera.source is not None):
                beat = beats.get(name, Beat(*name))
                cameras.add_metric(name, is_working(beat))
                if beat.frame_us:
                    frames.add_metric(name, beat.frame_us / 1e6)
        yield from (lines, cameras, frames)

    def models(self) -> Iterator[Metric]:
        versions = _gauge("model_version", "The version that the line judges by.", "line", "product", "model")
        lines = {line.name for line in self._lines}
        for beat in latest_beats(self._backends.index):
            if beat.model and beat.line in lines:
                versions.add_metric([beat.line, beat.product, beat.model[:19]], self._version(beat.product, beat.model))
        yield versions

    def alarms(self) -> Iterator[Metric]:
        alarms = _gauge("alarm", "1 while the alarm stands.", "alarm", "line", "product", "camera")
        standing = standing_alarms(self._backends)
        for labels in {(note.alarm.name, note.line, note.product, note.alarm.camera) for note in standing}:
            alarms.add_metric(labels, 1)
        yield alarms

    def _read_version(self, product: str, model: str) -> int:
        return Registry(self._backends.store, product).version(model).number


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"flawline_{name}", meaning, labels=labels)
