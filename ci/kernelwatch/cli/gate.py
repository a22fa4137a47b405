"""The gate's command. It imports pandas and the like only once the suite is being imported too."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from kernelwatch.cli import options
from kernelwatch.cli.terminal import progress_bar
from kernelwatch.errors import KernelwatchError
from kernelwatch.gate.run import run_gate
from kernelwatch.report.files import GATE_FILES, clear_folder

GATE_FOLDER = Path(".kernelwatch/gate")


def gate(
    context: typer.Context,
    base: options.Base,
    head: options.Head = None,
    bench: options.Bench = None,
    out: options.Out = GATE_FOLDER,
    slowdown: options.Slowdown = None,
    strict: options.Strict = False,
    always_time: Annotated[bool, typer.Option("--always-time", help="Time even what is proved identical.")] = False,
    budget: options.Budget = None,
    counter_budget: options.CounterBudget = None,
    replicates: options.Replicates = None,
    jobs: options.Jobs = None,
    shard: options.Shard = "1/1",
    ray: options.Ray = None,
    gpu: options.Gpu = None,
    tasks: options.Tasks = None,
    env: options.Env = None,
    base_env: Annotated[str | None, typer.Option(metavar="ENV", help="The --env of base only.")] = None,
    head_env: Annotated[str | None, typer.Option(metavar="ENV", help="The --env of head only.")] = None,
    config: options.Config = None,
    merge_base: options.MergeBase = False,
    build: options.Build = None,
    timeout: options.Timeout = None,
    folder: options.Folder = None,
) -> None:
    """Time HEAD against BASE, and fail if HEAD is slower, wrong or broken.

    End with `-- COMMAND...` to time the benchmarks that a command runs.
    """
    clear_folder(out, GATE_FILES)
    catch, seconds, share = options.read_slowdown(slowdown), options.read_budget(budget), options.read_shard(shard)
    cluster = options.read_cluster(ray, gpu, tasks)
    if cluster and share != (1, 1):
        raise KernelwatchError("--ray makes the gate's shards itself, so it takes no --shard; --tasks says how many")
    request = replace(
        options.new_request(base, head, bench, config, env, out, merge_base, context.obj, folder),
        build=options.read_build(build),
        timeout=options.read_timeout(timeout),
        environments={"base": base_env or env, "head": head_env or env},
        replicates=replicates,
        jobs=jobs,
        slowdown=catch,
        budget=seconds,
        counter_budget=options.read_budget(counter_budget, "--counter-budget"),
        shard=share,
        strict=strict,
        always_time=always_time,
    )
    with progress_bar() as progress:
        if cluster:
            from kernelwatch.tasks.share import gate_on_cluster

            recording = gate_on_cluster(cluster, request, progress)
        else:
            recording = run_gate(request, progress)
    from kernelwatch.cli.verdicts import exit_as, store_and_present

    exit_as(store_and_present(recording, out))
