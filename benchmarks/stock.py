"""The stock composition that `pipeline.py` measures against: a Serve call, a PUT and an INSERT for each image.

It uses Flawline's model and Ray's defaults, with a replica for each core and enough requests in flight to fill them.
It draws no picture, and keeps no record of results in the store.
"""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kafka import KafkaConsumer
from sqlalchemy import Column, MetaData, Table, Text, func, select

import flawline
from flawline.threads import cores
from flawline.v1.frames_pb2 import Frame
from flawline_services.backends import open_records
from flawline_services.bus.kafka_access import client_options
from flawline_services.bus.kafka_lines import poll
from flawline_services.plant import load_plant
from flawline_services.serve.cluster import connected_to_ray

_IN_FLIGHT = 8
RESULTS = Table("stock_results", MetaData(), Column("frame_id", Text, primary_key=True), Column("result", Text))


def recorded_by_stock(index):
    with index.engine.connect() as connection:
        return connection.scalar(select(func.count()).select_from(RESULTS))


def main(plant):
    with open_records(plant) as records, connected_to_ray(plant.ray), ThreadPoolExecutor(_IN_FLIGHT) as threads:
        from ray import serve

        @serve.deployment(num_replicas=cores(), logging_config={"enable_access_log": False})
        class Inspect:
            def __init__(self, path):
                self._model = flawline.load(path)

            def __call__(self, image):
                return json.dumps(self._model.inspect(image).to_json())

        def handle(record):
            frame = Frame.FromString(record.value)
            result = inspect.remote(frame.image).result()
            records.store.put(f"stock/{frame.frame_id}.jpg", frame.image)
            with records.index.engine.begin() as connection:
                connection.execute(RESULTS.insert(), {"frame_id": frame.frame_id, "result": result})

        serve.start(proxy_location="Disabled")
        inspect = serve.run(Inspect.bind(plant.products["p"].model), route_prefix=None)
        topic = f"{plant.kafka.prefix}.frames.a"
        options = {"group_id": topic, "auto_offset_reset": "earliest", "enable_auto_commit": False}
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with KafkaConsumer(topic, **client_options(plant.kafka), **options) as consumer:
            while True:
                if list(threads.map(handle, poll(consumer, 1000))):
                    consumer.commit()


if __name__ == "__main__":
    main(load_plant(Path(sys.argv[1])))
