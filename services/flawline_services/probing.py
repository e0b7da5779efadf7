"""Trying each server, model and camera of a plant, without inspecting anything."""

import os
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

from flawline.errors import FlawlineError, ImageError
from flawline.images import ImageSource, find_images, load_pixels
from flawline.model import Model
from flawline.modelfile import ModelFile
from flawline.verdicts import Verdict
from flawline.video import read_video
from flawline_services.access import Tokens
from flawline_services.access.tls import server_context, server_identity
from flawline_services.index import open_index
from flawline_services.ingest import check_source
from flawline_services.ingest.live import open_camera
from flawline_services.ingest.readers import start_reader
from flawline_services.outputs.mqtt import probe_broker
from flawline_services.plant import Camera, Line, Plant
from flawline_services.plant.servers import Database, Kafka, Listener, Ray, host_of, is_loopback
from flawline_services.registry import Registry
from flawline_services.retrying import describe
from flawline_services.serve.cluster import connected_to_ray
from flawline_services.shelf import check_product, classes_of
from flawline_services.store import Store, open_store


@dataclass(frozen=True)
class Finding:
    subject: str
    ok: bool
    detail: str


def probe(plant: Plant) -> Iterator[Finding]:
    stores: list[Store] = []
    models: dict[str, Model] = {}

    def store() -> str:
        stores.append(open_store(plant))
        if not plant.s3:
            plant.data.mkdir(parents=True, exist_ok=True)
            if not os.access(plant.data, os.W_OK):
                raise FlawlineError(f"{plant.data} cannot be written to.")
        return str(stores[0])

    def index() -> str:
        with closing(open_index(plant)) as opened:
            return f"{opened}, {opened.last_position()} results{_trust(plant.database)}"

    def model(product: str) -> str:
        first = plant.products[product].model
        file = Registry(stores[0], product).live(first, register=False) if stores else ModelFile.read(first)
        models[product] = Model(file)
        models[product].check()
        section = plant.products[product]
        anomaly = ModelFile.read(section.anomaly_model) if section.anomaly_model else None
        versions = Registry(stores[0], product).versions() if stores else []
        check_product(product, section, classes_of(file, versions), anomaly)
        return f"{file.hash[:19]}, {file.graph.precision}, finds {', '.join(file.card.classes)}"

    yield _attempt("store", store)
    yield _attempt("index", index)
    if plant.kafka:
        yield _attempt("kafka", partial(_kafka, plant.kafka))
    if plant.ray:
        yield _attempt("ray", partial(_ray, plant.ray))
    if plant.plc and plant.plc.mqtt:
        yield _attempt("mqtt", partial(probe_broker, plant.plc.mqtt))
    for name, listener in (("gateway", plant.gateway), ("console", plant.console)):
        if listener.tls or listener.needs_tokens:
            yield _attempt(name, partial(_listener, listener, stores))
    for product in plant.products:
        yield _attempt(f"model of {product}", partial(model, product))
    for line in plant.lines:
        for camera in line.cameras:
            look = partial(_camera, line, camera, models.get(line.product))
            yield _attempt(f"camera {camera.name} of {line.name}", look)


def _attempt(subject: str, look: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, True, look())
    except Exception as error:
        return Finding(subject, False, str(error) if isinstance(error, OSError) else describe(error))


def _kafka(settings: Kafka) -> str:
    from flawline_services.bus.kafka import connect_admin

    connect_admin(settings).close()
    return ", ".join(settings.servers)


def _trust(database: Database | None) -> str:
    if not database or database.tls or "sslmode=verify-full" in database.url:
        return ""
    return "" if is_loopback(urlsplit(database.url).hostname or "") else "; database.tls would verify the server"


def _listener(listener: Listener, stores: list[Store]) -> str:
    details = [listener.listen]
    if listener.tls:
        server_context(listener.tls)
        if not (identity := server_identity(listener.tls)).hosts:
            raise FlawlineError(f"{listener.tls.certificate} lists no host as a subject alternative name. Reissue it.")
        if host_of(listener.listen) not in (*identity.hosts, "0.0.0.0", "::"):
            details.append(f"which is not among the names of its {identity}, so clients must call it by one of those")
        else:
            details.append(str(identity))
    if listener.needs_tokens and stores:
        if not (valid := sum(not grant.revoked_at for grant in Tokens(stores[0]).grants())):
            raise FlawlineError("It would refuse everyone. Make a token with `flawline tokens create`.")
        details.append(f"valid tokens: {valid}")
    return ", ".join(details)


def _ray(settings: Ray) -> str:
    if (address := settings.address) in ("local", "auto"):
        return "is started or found by `flawline run`"
    where = urlsplit(address if "://" in address else f"//{address}")
    try:
        socket.create_connection((where.hostname, where.port or 6379), timeout=5).close()
    except OSError:
        raise FlawlineError(f"Nothing answers at {address}. Check ray.address.") from None
    if not settings.token:
        return f"{address} accepts connections"
    with connected_to_ray(settings):
        return f"{address} accepts the token"


def _camera(line: Line, camera: Camera, model: Model | None) -> str:
    check_source(line.name, camera)
    source = camera.source
    if source is None:
        return "takes its images over gRPC"
    if isinstance(source, Path) and source.is_dir():
        next(source.iterdir(), None)  # raises if the folder may not be listed
        pictures: list[ImageSource] = [*islice(find_images(source), 5)]
        if not pictures:
            return f"{source}, no images yet"
    else:
        video = read_video(source) if isinstance(source, Path) else open_camera(source, camera.timeout_s)
        pictures = [_first_picture(video, camera.timeout_s, str(source))]
    if layout := line.parts and line.parts.layout:  # an empty belt may be blank, which is no fault
        height, width = load_pixels(pictures[0]).shape[:2]
        if not layout.count_line.lies_in((width, height)):
            raise FlawlineError(f"{source}: the count line lies outside the picture, which is {width}x{height}.")
    elif model:
        results = [model.inspect(picture, bit_depth=camera.bit_depth) for picture in pictures]
        if all(result.verdict == Verdict.NOT_INSPECTED for result in results):
            raise FlawlineError(f"{source}: {results[0].reason}")
    return f"{source}, delivers pictures"


def _first_picture(video: Iterator[ImageSource | ImageError], timeout_s: float, name: str) -> ImageSource:
    first: Future[ImageSource | ImageError] = Future()
    start_reader(lambda: first.set_result(next(video, ImageError("the stream has ended"))), timeout_s)
    picture: ImageSource | ImageError = ImageError(f"no picture for {timeout_s:g} s")
    with suppress(TimeoutError):
        picture = first.result(timeout_s + 1)
    if isinstance(picture, ImageError):
        raise FlawlineError(f"{name}: {picture}")
    return picture
