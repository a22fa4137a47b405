"""Measures a plan: first the timing, and then whatever explains it."""

from collections.abc import Mapping
from contextlib import closing

from kernelwatch.analysis.decide import judge_recording
from kernelwatch.analysis.estimate import is_alarming
from kernelwatch.gate.counters import CounterCollector
from kernelwatch.gate.deployment import Deployment
from kernelwatch.gate.faults import Fault
from kernelwatch.gate.floors import Floors
from kernelwatch.gate.gpu import Gpu
from kernelwatch.gate.plan import Plan
from kernelwatch.gate.profiles import add_fingerprints, add_profiles
from kernelwatch.gate.request import Progress
from kernelwatch.gate.schedule import Schedule
from kernelwatch.results.recording import Recording


def measure_plan(
    deployment: Deployment, plan: Plan, machine: Mapping[str, str], gpu: Gpu | None, progress: Progress
) -> Recording:
    def observe() -> list[str]:
        workers = {pid for sides in deployment.matrix for side in sides.all for pid in side.all_workers}
        return gpu.disturbances(workers) if gpu else []

    deployment.notes += [f"At the start, {disturbance}." for disturbance in observe()]
    request = deployment.request
    floors = Floors(request.project.timeout)
    with closing(CounterCollector(deployment, progress)) as counters:
        schedule = Schedule(deployment, plan, machine, observe, progress, counters, floors)
        schedule.run(deployment.settings.budget if request.budget is None else request.budget)
        recording = schedule.recording()
        estimates = judge_recording(recording).estimates
        worse = estimates[is_alarming(estimates)].sort_values("cost", ascending=False)
        if gpu:
            add_fingerprints(plan, worse)
        add_profiles(plan, worse, progress)
        try:
            floors.add_to(plan.trials)
        except Fault as fault:
            deployment.notes.append(f"The roofline could not be measured: {fault}")
        counters.add_to(plan, worse)
    return recording
