"""Runs tasks on a Ray cluster. Ray places them, carries them, and runs one again whose node is lost."""

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

from kernelwatch.command import Command
from kernelwatch.errors import KernelwatchError
from kernelwatch.tasks.cluster.hardware import NO_GPU, code_digest
from kernelwatch.tasks.cluster.link import Link, join_cluster, start_cluster
from kernelwatch.tasks.cluster.messages import Failure, Node
from kernelwatch.tasks.cluster.node import Job, Report
from kernelwatch.tasks.cluster.options import LOCAL, ClusterOptions
from kernelwatch.tasks.cluster.pool import Pool, find_pool, local_devices
from kernelwatch.tasks.cluster.snapshot import take_snapshot
from kernelwatch.tasks.task import Answer, AnyTask, Lost, Site

PATIENCE_SECONDS = 60
"""How long a run that has lost its last node waits for another."""
_POLL_SECONDS = 1


@contextmanager
def open_cluster(options: ClusterOptions, site: Site, machine: str | None = None) -> Iterator["Cluster"]:
    """`machine` is the name that the user has given to whatever hardware runs the tasks."""
    # The project's other paths have their links resolved, and a node lacks the links.
    config = site.project.config
    site = replace(site, project=replace(site.project, config=config.parent.resolve() / config.name))
    wanted, announce = options.gpu, site.progress.announce
    if options.address == LOCAL:
        devices = local_devices(wanted, machine, announce)
        opening, wanted = start_cluster(devices), None if devices else NO_GPU
    else:
        opening = join_cluster(options.address)
    with opening as link:
        cluster = Cluster(link, find_pool(link, wanted, machine, announce), options, site)
        announce(f"running on {cluster.room()} × {cluster.pool.model}")
        yield cluster


class Cluster:
    def __init__(self, link: Link, pool: Pool, options: ClusterOptions, site: Site) -> None:
        self.pool, self.options = pool, options
        self._link, self._site = link, site
        self._nodes: set[Node] = set()
        self._keys = itertools.count()
        self._snapshot_digest = ""
        self._announced: set[tuple[str, str]] = set()

    def room(self) -> int:
        """How many tasks can run at once just now."""
        nodes = {node for node in self._link.call("nodes") if self.pool.room_on(node)}
        for lost in self._nodes - nodes:
            if lost.id not in self.pool.avoided:
                self._site.progress.announce(f"lost the node {lost.name}; any task that it had starts again on another")
        self._nodes = nodes
        room = sum(map(self.pool.room_on, nodes))
        return min(room, self.options.tasks or room)

    def ask(self, question: Callable[[], Answer]) -> Answer:
        ((_, ended),) = self._run([question])
        answer: Answer = next(self._results("a task", ended))
        return answer

    def load(self, commits: Sequence[str], commands: Sequence[Command]) -> str:
        """Returns a digest of the working tree, as the tasks will have it."""
        snapshot = take_snapshot(self._site.project, commits, commands, self.options.address == LOCAL)
        self._link.call("load", pickle.dumps(snapshot))
        self._snapshot_digest = snapshot.digest
        return snapshot.files_digest

    def run(self, tasks: Iterable[AnyTask]) -> Iterator[tuple[AnyTask, Iterator[Any]]]:
        for task, ended in self._run(tasks):
            yield task, self._results(task.title, ended)

    def _run(self, works: Iterable[Any]) -> Iterator[tuple[Any, Report | Failure]]:
        waiting, running, last_room = iter(works), dict[int, Any](), monotonic()
        while True:
            if room := self.room():
                last_room = monotonic()
            # With no room, one is submitted all the same: an autoscaler brings up a node only for a waiting task.
            for work in itertools.islice(waiting, max(max(room, 1) - len(running), 0)):
                running[self._submit(work)] = work
            if not running:
                return
            if (ended := self._link.call("wait", _POLL_SECONDS)) is None:
                if not room and monotonic() - last_room > PATIENCE_SECONDS:
                    raise Lost(f"the Ray cluster has had no node with {self.pool.model} for {PATIENCE_SECONDS} s")
                continue
            key, answer = ended
            work, report = running.pop(key), answer if isinstance(answer, Failure) else pickle.loads(answer)
            if isinstance(report, Report) and report.unfit:
                self.pool.avoided.add(report.node)
                running[self._submit(work)] = work
            else:
                yield work, report

    def _submit(self, work: Any) -> int:
        pool, site, key = self.pool, self._site, next(self._keys)
        job = Job(work, pool.model, code_digest(), site.project, self._snapshot_digest, Path.cwd(), site.logs)
        self._link.call("submit", key, pickle.dumps(job), pool.cpus, pool.gpus, sorted(pool.avoided))
        return key

    def _results(self, title: str, ended: Report | Failure) -> Iterator[Any]:
        if isinstance(ended, Failure):
            if ended.is_lost:
                raise Lost(f"{title} was lost, even when tried again ({ended.message})")
            raise KernelwatchError(f"{title} failed on its node: {ended.message}", ended.trace)
        for name, content in ended.logs.items():
            if content:
                with (self._site.logs / name).open("ab") as log:
                    log.write(f"# {title}\n".encode() + content)
        # The shares of a gate all say the same of their builds.
        for news in ended.announced:
            if news not in self._announced:
                self._announced.add(news)
                self._site.progress.announce(*news)
        yield from ended.results
        if ended.error:
            raise KernelwatchError(*ended.error)
