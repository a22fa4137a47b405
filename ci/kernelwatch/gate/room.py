"""How many pairs of workers a machine has room for at once."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kernelwatch.gate.trial import Trial

_GPU_BYTES_PER_PAIR = 8 << 30
_HOST_BYTES_PER_PAIR = 4 << 30
_CONTEXT_BYTES = 1 << 30
"""What a process takes on the GPU beside its tensors."""
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def room_for_pairs(machine: Mapping[str, str], gpu_bytes: int = 0) -> int:
    """`gpu_bytes` is what one worker is known to hold."""
    if machine["gpu"] == "none":
        return 1
    per_pair = 2 * (gpu_bytes + _CONTEXT_BYTES) if gpu_bytes else _GPU_BYTES_PER_PAIR
    return max(1, min(room_on_host(machine), int(machine["gpu_ram"]) // per_pair))


def room_for_trial(machine: Mapping[str, str], trial: Trial) -> int:
    """For one that is not `concurrent`."""
    room = room_for_servers(machine, 0) if machine["gpu"] == "none" else room_for_pairs(machine)
    if trial.has_cache:
        # Its folder is put back between steps. So a step holds no process that would find another's results there.
        return max(1, min(room, trial.pairs_on(int(machine["num_cpu"]))))
    if trial.cores:
        return room
    used = trial.footprint
    if used is None or used.holds_files:
        return 1
    return max(1, min(room_for_pairs(machine, used.gpu_bytes or 1), _ram(machine) // (4 * used.host_bytes)))


def room_for_servers(machine: Mapping[str, str], import_bytes: int) -> int:
    """How many pairs can each have fork servers of their own, which leave half the memory to a benchmark."""
    return max(1, min(room_on_host(machine), _ram(machine) // (4 * max(import_bytes, 1))))


def room_on_host(machine: Mapping[str, str]) -> int:
    return min(int(machine["num_cpu"]) // 2, _ram(machine) // _HOST_BYTES_PER_PAIR)


def has_ram_for(machine: Mapping[str, str], pairs: int) -> bool:
    return pairs * _HOST_BYTES_PER_PAIR <= _ram(machine)


def _ram(machine: Mapping[str, str]) -> int:
    """A container or a batch job may have far less than its host."""
    limits = [int(machine["ram"])]
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        top, name = (_GROUPS / "memory", "memory.limit_in_bytes") if controllers else (_GROUPS, "memory.max")
        for folder in (Path(path), *Path(path).parents) if controllers in ("", "memory") else ():
            with suppress(OSError, ValueError):  # A group without a limit says `max`.
                limits.append(int((top / folder.relative_to("/") / name).read_text()))
    return min(limits)
