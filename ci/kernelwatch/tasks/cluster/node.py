"""What runs in Ray's worker processes."""

import os
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.logs import HEADING, new_log
from kernelwatch.gate.masking import masking_output
from kernelwatch.gate.workspace import cleaning_up
from kernelwatch.project import Project
from kernelwatch.results.recording import SIDES
from kernelwatch.tasks.cluster.hardware import Hardware, describe_hardware
from kernelwatch.tasks.cluster.restore import restored
from kernelwatch.tasks.cluster.snapshot import Snapshot
from kernelwatch.tasks.task import Site, Task

_VISIBLE = "CUDA_VISIBLE_DEVICES"
# The cluster's secret, and the mark by which a local cluster is ended. A task's own cleanup must outlive that.
_NOT_PASSED_ON = ("RAY_AUTH_TOKEN", "KERNELWATCH_RUN_")
_MOST_LOG_BYTES = 16 << 20


@dataclass(frozen=True)
class Job:
    work: Task | Callable[[], Any]
    model: str
    code: str
    """These two are what the node must have."""
    project: Project
    snapshot_digest: str
    cwd: Path
    logs: Path
    """Where the caller will put the logs."""


@dataclass
class Report:
    node: str
    unfit: bool = False
    """Whether the node has other hardware or another kernelwatch, and so did not run the job."""
    results: list[Any] = field(default_factory=list)
    error: tuple[str, str] | None = None
    announced: list[tuple[str, str]] = field(default_factory=list)
    """As the error is: a message, and the end of what a failing program printed."""
    logs: dict[str, bytes] = field(default_factory=dict)

    def step(self, doing: str, done: int, total: int) -> None:
        """Nobody is watching."""

    def announce(self, message: str, trace: str = "") -> None:
        self.announced.append((message, trace))


def probe(gpus: int) -> Hardware:
    return describe_hardware(_devices(gpus))


def run_job(job: Job, node: str, device: str | None, gpus: int, fetch: Callable[[], Snapshot]) -> Report:
    """`device` is the one that Ray has given it, of the node's `gpus`."""
    hardware, report = describe_hardware([device] if device else []), Report(node)
    if ((*hardware.gpus, hardware.host)[0], hardware.code) != (job.model, job.code):
        return Report(node, unfit=True)
    # A machine without a GPU is named after its cores, so it keeps them all.
    is_shared = device and job.model != hardware.host
    cores = share_of_cores(_devices(gpus).index(str(device)), gpus) if is_shared else os.sched_getaffinity(0)
    with _environment(device), _confined(cores):
        try:
            if callable(job.work):
                report.results.append(job.work())
            else:
                _run_task(job, job.work, fetch, report)
        except KernelwatchError as error:
            report.error = str(error), error.trace
        except OSError as error:
            report.error = f"on {socket.gethostname()}: {error}", ""
    return report


def _run_task(job: Job, task: Task, fetch: Callable[[], Snapshot], report: Report) -> None:
    folder = Path(mkdtemp(prefix="kernelwatch-"))
    with cleaning_up(folder), restored(job.project, job.cwd, job.snapshot_digest, fetch) as project:
        files = [new_log(folder, side) for side in SIDES]
        copy = str(project.config).removesuffix(str(job.project.config))

        def for_caller(text: str) -> str:
            return text.replace(str(folder), str(job.logs)).replace(copy, "")

        try:
            # Only the node knows its own secrets.
            with masking_output(folder):
                for result in task.run(Site(project, folder, report, is_node=True)):
                    report.results.append(result)
        except KernelwatchError as error:
            raise KernelwatchError(for_caller(str(error)), error.trace) from error
        finally:
            report.announced = [(for_caller(text), trace) for text, trace in report.announced]
            report.logs = {file.name: file.read_bytes()[len(HEADING) :][-_MOST_LOG_BYTES:] for file in files}


def share_of_cores(index: int, count: int) -> set[int]:
    """Whole cores, with their hyperthreads. Otherwise all of a node's tasks would time on its first core."""
    cores = sorted(os.sched_getaffinity(0), key=_first_sibling)
    size = len(cores) // count
    return set(cores[index * size : (index + 1) * size] or cores)


def _first_sibling(core: int) -> int:
    siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
    return int(siblings.read_text().replace("-", ",").split(",")[0]) if siblings.exists() else core


@contextmanager
def _confined(cores: set[int]) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def _environment(device: str | None) -> Iterator[None]:
    """The node's own, as Ray would have every benchmark run with as many OpenMP threads as it has reserved cores."""
    before = dict(os.environ)
    own = {name: value for name, value in _first_environment().items() if not name.startswith(_NOT_PASSED_ON)}
    # The order in which NVML counts, and so Ray.
    _set_environment(own | {_VISIBLE: device or "", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"})
    try:
        yield
    finally:
        _set_environment(before)


def _set_environment(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


def _first_environment() -> dict[str, str]:
    entries = (entry.partition("=") for entry in os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0"))
    return {name: value for name, _, value in entries if name}


def _devices(count: int) -> list[str]:
    """Those that Ray hands out on this node."""
    visible = _first_environment().get(_VISIBLE)
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]
