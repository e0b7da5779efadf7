"""A job as a Ray Train run: data-parallel, with checkpoints in S3 from which it resumes when a worker dies.

Import it only once connected to Ray, which reads its settings on import.
"""

import logging
import os
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
import ray.train
import torch
from pyarrow.fs import S3FileSystem
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.v2.api.config import FailureConfig
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from flawline.errors import FlawlineError
from flawline.recipes.base import Net
from flawline.training.budget import Budget
from flawline.training.loop import Crew, Fitted, Progress, State
from flawline_services.access.certificates import as_pem, read_certificates
from flawline_services.plant.servers import S3
from flawline_services.retrying import running_loop
from flawline_services.store import Store, open_store
from flawline_trainers.job import Job

log = logging.getLogger(__name__)

MAX_FAILURES = 3
MAX_WAITS = 10  # of a minute each, for the cluster to find room for the workers

_CHECKPOINTS = 10  # in a run, or more where they would be further apart than this:
_CHECKPOINT_S = 300.0
_STOPPING_S = 5.0
_LEAST_SHARE = 1 / 3  # of the time that is left at the start, which is trained however long Ray takes
_STATE = "state.pt"


def train_on_ray(job: Job, s3: S3, budget: Budget, on_this_machine: bool) -> tuple[Fitted, dict[str, Any]]:
    """Returns the network, and what there is to say of the run."""
    settings, store = job.plant.product(job.product).retraining, open_store(job.plant)
    cpus: float = settings.cpus_per_worker
    if on_this_machine:  # no more will come, so the workers share what there is
        cpus = min(cpus, int(100 * ray.cluster_resources()["CPU"] / settings.workers) / 100)
        cpus = int(cpus) or cpus
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    checkpoints, _, name = job.folder("checkpoints").rpartition("/")
    _empty(store, checkpoints)  # of runs that died
    until = time.time() + budget.seconds_left - budget.reserve - _STOPPING_S  # machines share no monotonic clock
    with tempfile.TemporaryDirectory(prefix="flawline-ray-train-") as folder:
        trainer = TorchTrainer(
            partial(_work, _Order(job, until, _LEAST_SHARE * budget.seconds_left, budget.steps)),
            torch_config=_MeetingInFolder(folder=folder) if on_this_machine else TorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=settings.workers, use_gpu=settings.gpu, resources_per_worker={"CPU": cpus}
            ),
            run_config=ray.train.RunConfig(
                name=name,
                storage_path=f"{s3.bucket}/{checkpoints}",
                storage_filesystem=_filesystem(s3, Path(folder)),
                failure_config=FailureConfig(MAX_FAILURES, controller_failure_limit=MAX_WAITS),
                checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
            ),
        )
        try:
            with running_loop("Following the workers", partial(_repeat_news, job, store)):
                result: Any = trainer.fit()
            net, facts = job.net(), dict(result.metrics)
            net.load_state_dict(State.average_in(Path(result.checkpoint.to_directory(f"{folder}/last"), _STATE)))
        except ray.train.TrainingFailedError as error:
            raise FlawlineError(f"The Ray Train job failed: {str(error).strip().splitlines()[-1]}") from error
        finally:
            _empty(store, job.folder("checkpoints"))
    return Fitted(net.eval(), facts.pop("crops_seen")), facts


def _repeat_news(job: Job, store: Store, stop: threading.Event) -> None:
    """What the first worker has left in the store. Ray's own forwarding would bury it under hundreds of lines."""
    while not stop.wait(1):
        for key in store.keys(_news_folder(job)):
            log.info("%s", store.get(key).decode())
            store.delete(key)


def _news_folder(job: Job) -> str:
    return f"{job.folder('checkpoints')}/news"


@dataclass(frozen=True)
class _Order:
    job: Job
    until: float  # seconds since 1970
    least_s: float
    steps: int | None


def _work(order: _Order) -> None:
    context, job = ray.train.get_context(), order.job
    rank, workers = context.get_world_rank(), context.get_world_size()
    torch.set_num_threads(job.plant.product(job.product).retraining.cpus_per_worker)
    budget = Budget(time.monotonic() + order.until - time.time(), order.steps)
    crew = _Workers(job, budget, order.least_s)
    fitted = job.train(None if rank else job.validation(budget), budget, crew.tell, get_device(), crew, rank, workers)
    facts = {"device": get_device().type, "workers": workers, "resumed_at_step": crew.resumed_at}
    crew.checkpoint(facts | {"crops_seen": fitted.images_seen})


class _Loss(nn.Module):
    """DistributedDataParallel hooks into `forward`."""

    def __init__(self, net: Net) -> None:
        super().__init__()
        self.net = net

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.net.loss(images, labels)


class _Workers(Crew):
    def __init__(self, job: Job, budget: Budget, least_s: float) -> None:
        self._budget, self._least_s = budget, least_s
        self._store, self._news = open_store(job.plant), _news_folder(job)
        self.resumed_at: int | None = None

    def join(self, state: State) -> Callable[[Tensor, Tensor], Tensor]:
        self._state, self._leads, self._device = state, distributed.get_rank() == 0, get_device()
        if checkpoint := ray.train.get_checkpoint():
            with checkpoint.as_directory() as folder:
                state.load(Path(folder, _STATE))
            self.resumed_at = state.step
            self._say(f"A worker was lost. Resuming from step {state.step}.")
        self._saved_at, self._saved_tenth = time.monotonic(), int(state.done * _CHECKPOINTS)
        self._told_tenth = self._saved_tenth
        if not self._budget.steps and (short := self._least_s * (1 - state.done) - self._budget.seconds_left) > 0:
            self._budget.deadline += short
            self._say(f"The workers were slow to start, so the run takes {short:.0f} s longer than it was given.")
        return DistributedDataParallel(_Loss(state.net), find_unused_parameters=True)

    def after_step(self, state: State) -> None:
        """The first worker's clock counts, or they would stop at different steps and wait for each other."""
        due = int(state.done * _CHECKPOINTS) > self._saved_tenth or time.monotonic() - self._saved_at > _CHECKPOINT_S
        agreed = torch.tensor([state.done, due and state.done < 1], dtype=torch.float64, device=self._device)
        distributed.broadcast(agreed, 0)
        state.done, due = agreed.tolist()
        if due:
            self.checkpoint({})

    def checkpoint(self, facts: dict[str, Any]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            if self._leads:
                self._state.save(Path(folder, _STATE))
            ray.train.report(facts, ray.train.Checkpoint.from_directory(folder) if self._leads else None)
        self._saved_at, self._saved_tenth = time.monotonic(), int(self._state.done * _CHECKPOINTS)

    def tell(self, progress: Progress) -> None:
        if (tenth := int(progress.done * _CHECKPOINTS)) > self._told_tenth:
            self._told_tenth = tenth
            self._say(f"Training {progress.done:4.0%}, loss {progress.loss:.2f}")

    def _say(self, message: str) -> None:
        if self._leads:
            self._store.put(f"{self._news}/{time.time_ns()}", message.encode())


@dataclass
class _MeetingInFolder(TorchConfig):
    """The first worker's usual meeting point listens on all interfaces, and has no setting for that."""

    folder: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        file, workers = Path(backend_config.folder, f"meeting-{time.time_ns()}"), len(worker_group)
        ray.get([worker_group.execute_single_async(rank, _meet, file, rank, workers) for rank in range(workers)])


def _meet(file: Path, rank: int, workers: int) -> None:
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    backend = "nccl" if ray.get_gpu_ids() else "gloo"
    distributed.init_process_group(backend, file.as_uri(), rank=rank, world_size=workers)


def _empty(store: Store, folder: str) -> None:
    for key in store.keys(folder):
        store.delete(key)


def _filesystem(s3: S3, folder: Path) -> Any:
    if s3.tls and s3.tls.certificate:
        raise FlawlineError(
            "Ray Train's S3 client cannot show a client certificate. Retrain with a plant file that has no `ray`."
        )
    address, ca = urlsplit(s3.endpoint), s3.tls.ca if s3.tls else None
    if ca and b"BEGIN CERTIFICATE" not in ca.read_bytes():  # a copy serves only the workers on this machine
        (folder / "ca.pem").write_bytes(as_pem(read_certificates(ca)))
        ca = folder / "ca.pem"
    return S3FileSystem(
        endpoint_override=address.netloc.rpartition("@")[2],
        scheme=address.scheme,
        access_key=s3.access_key,
        secret_key=s3.secret_key.get_secret_value(),
        region=s3.region or "us-east-1",
        tls_ca_file_path=str(ca) if ca else None,
    )
