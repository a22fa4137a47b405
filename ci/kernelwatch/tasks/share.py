"""A gate as tasks. Each is a shard, with both sides of its series on one GPU."""

import hashlib
import os
import re
import shutil
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelwatch.command import Command
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.logs import new_log
from kernelwatch.gate.matrix import absolute_spec
from kernelwatch.gate.request import Progress, Request
from kernelwatch.gate.run import run_gate
from kernelwatch.results.recording import SIDES, Recording
from kernelwatch.results.samples_file import read_recording, write_recording
from kernelwatch.results.shards import merge_shards
from kernelwatch.settings import settings_at_hand
from kernelwatch.tasks.cluster.hardware import code_digest
from kernelwatch.tasks.cluster.options import LOCAL, ClusterOptions
from kernelwatch.tasks.cluster.runner import Cluster, open_cluster
from kernelwatch.tasks.inputs import PackagesTask, ignored_stamps
from kernelwatch.tasks.task import Lost, Site

_UNFINISHED = ".unfinished"
_OF_THE_LOGIN = re.compile(
    r"(_|PWD|OLDPWD|SHLVL|STY|WINDOW|WINDOWID|DISPLAY|HOSTNAME|TMPDIR|COLUMNS|LINES)$"
    r"|SSH_|TERM|TMUX|XDG_SESSION|DBUS_|VSCODE_|SLURM|GITHUB_|RUNNER_|ACTIONS_|KERNELWATCH_LOGIN_"
)
"""Variables that differ from one terminal or job to the next, and change no measurement."""


@dataclass(frozen=True)
class ShareTask:
    request: Request

    @property
    def title(self) -> str:
        return "shard {}/{}".format(*self.request.shard)

    def run(self, site: Site) -> Generator[Recording, None, None]:
        recording = run_gate(replace(self.request, project=site.project, logs=site.logs), site.progress)
        # A build's error names its log, which will lie in the caller's folder.
        for record in recording.comparisons().values():
            for side, seen in record.sides.items():
                record.sides[side] = replace(seen, message=seen.message.replace(str(site.logs), str(self.request.logs)))
        yield recording


def gate_on_cluster(options: ClusterOptions, request: Request, progress: Progress) -> Recording:
    for side in SIDES:
        new_log(request.logs, side)
    specs = {side: spec and absolute_spec(spec) for side, spec in request.environments.items()}
    request = replace(request, environments=specs)
    with open_cluster(options, Site(request.project, request.logs, progress)) as cluster:
        return _run_shards(cluster, request, progress)


def _run_shards(cluster: Cluster, request: Request, progress: Progress) -> Recording:
    """Each shard is kept in the output folder until all have ended, so that the same command resumes."""
    commits = [revision.commit for revision in request.revisions.values() if revision.commit]
    commands = [request.command] if request.command else settings_at_hand(request.project.root).commands
    working_tree = cluster.load(commits, commands)
    folder = _folder_for(request, (working_tree, _unsent_inputs(cluster, request, commands)), cluster)
    count = next((int(path.stem.partition("-of-")[2]) for path in folder.glob("*-of-*.parquet")), None)
    count = count or max(cluster.room(), 1)
    paths = {index: folder / f"{index}-of-{count}.parquet" for index in range(1, count + 1)}

    def missing() -> list[int]:
        return [index for index, path in paths.items() if not path.exists()]

    if kept := count - len(missing()):
        progress.announce(f"resuming: {kept} of {count} shards are done")
    errors = []
    try:
        progress.step("timing", kept, count)
        for task, results in cluster.run([ShareTask(replace(request, shard=(index, count))) for index in missing()]):
            try:
                write_recording(next(results), paths[task.request.shard[0]])
            except KernelwatchError as error:
                errors.append(error)
            done = count - len(missing())
            progress.step(f"{done} of {count} shards are done", done, count)
    except KernelwatchError as error:
        errors.append(Lost(str(error), error.trace))
    if missing():
        raise _incomplete(errors[0], len(missing()), count)
    try:
        return merge_shards({path: read_recording(path) for path in paths.values()})
    finally:
        shutil.rmtree(folder.parent)


def _unsent_inputs(cluster: Cluster, request: Request, commands: Sequence[Command]) -> list[object]:
    inputs: list[object] = []
    if cluster.options.address == LOCAL:
        inputs += ignored_stamps(request.project, commands, request.logs)
    specs = [request.measured_in or request.environments.get(side) for side in SIDES]
    if commands or any(specs):
        for _, packages in cluster.run([PackagesTask(specs, commands)]):
            inputs += packages
    return inputs


def _folder_for(request: Request, contents: object, cluster: Cluster) -> Path:
    """Named after all that its shards depend on. What another run has left is removed."""
    # A pattern's repr is cut short.
    options = replace(request, patterns=()), [pattern.pattern for pattern in request.patterns], cluster.options.tasks
    # Only a local cluster has the caller's variables.
    variables = sorted(one for one in os.environ.items() if not _OF_THE_LOGIN.match(one[0]))
    inputs = (
        options,
        cluster.options.address == LOCAL and variables,
        contents,
        code_digest(),
        cluster.pool.model,
        cluster.pool.packages,
    )
    folder = request.logs / _UNFINISHED / hashlib.sha256(ascii(inputs).encode()).hexdigest()[:16]
    if not folder.exists():
        shutil.rmtree(folder.parent, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder.parent / ".gitignore").write_text("*\n")
    return folder


def _incomplete(cause: KernelwatchError, missing: int, count: int) -> KernelwatchError:
    if missing == count and not isinstance(cause, Lost):
        return cause  # As the gate would have put it anywhere.
    return KernelwatchError(
        f"the verdict is incomplete, as {missing} of {count} shards did not end: {cause}; the same command resumes",
        cause.trace,
    )
