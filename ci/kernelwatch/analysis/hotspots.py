"""What two profiles say about a slowdown."""

from kernelwatch.results.recording import Profile
from kernelwatch.results.verdict import Row

_TIMES = ("seconds", "s", "ms", "us", "µs", "ns")
_MOST_NAMED = 2
_LEAST_SHARE = 0.15
"""A function that holds less of the extra time is not worth naming."""
_LEAST_SHOWN = 0.25
"""The part of the measured slowdown that the profiles must show too."""


def can_be_profiled(unit: str, higher_is_better: bool) -> bool:
    """Whether the value may be a time, or a rate."""
    return unit in _TIMES or higher_is_better


def describe_extra_time(row: Row, base: Profile | None, head: Profile | None) -> str:
    """Such as `92% of the extra time is in sort (lib.py), called 1 → 40 times`, or why there is no such answer."""
    if not base or not head:
        is_time = can_be_profiled(row.unit, row.higher_is_better)
        return f"unknown, as {'there is no profile of it' if is_time else 'a profile explains only times'}"
    before, after = (sum(seconds for _, seconds in side.values()) for side in (base, head))
    # A profiler's own cost, or a neighbour, slows all of a run. Scaled to the measured ratio, that drops out.
    scale = before * row.cost / after if after > before * row.cost > before else 1
    nothing = (0.0, 0.0)
    extra = {name: seconds * scale - base.get(name, nothing)[1] for name, (_, seconds) in head.items()}
    total = sum(seconds for seconds in extra.values() if seconds > 0)
    if not total or after - before < _LEAST_SHOWN * before * min(row.cost - 1, 1):
        return "unknown, as profiles of the two sides do not show the slowdown"

    named: list[str] = []
    for name in sorted(extra, key=extra.__getitem__, reverse=True)[:_MOST_NAMED]:
        was, now = base.get(name, nothing)[0], head[name][0]
        calls = "" if was == now else f", called {was:.3g} → {now:.3g} times" if was else ", which is new"
        if (share := extra[name] / total) >= _LEAST_SHARE:
            named.append(f"{share:.0%}{'' if named else ' of the extra time is'} in {name}{calls}")
    return "; ".join(named) or "unknown, as the extra time is spread over many functions"
