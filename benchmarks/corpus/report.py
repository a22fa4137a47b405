"""Results as Markdown. A speed is the peer's time over solder's, and means are geometric."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence

from .result import INDUCTOR, OURS, TUNED, Result

_LARGE = 32e6
_NEAR_COPY_RATE = 0.85


def _speed(values: Mapping[str, float], peers: Iterable[str]) -> float | None:
    theirs = [values[peer] for peer in peers if values.get(peer)]
    return min(theirs) / values[OURS] if theirs and values.get(OURS) else None


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [head, ["---", *["--:"] * (len(head) - 1)], *rows]
    return [f"| {' | '.join(line)} |" for line in lines] + [""]


def _number(value: float | None, scale: float = 1, digits: int = 2) -> str:
    return "" if value is None else f"{value * scale:,.{digits}f}"


def _summary(title: str, results: Sequence[Result], ratio: Callable[[Result], float | None], least: float) -> list[str]:
    ratios = {result.name: value for result in results if (value := ratio(result))}
    if not ratios:
        return []
    worst, short = min(ratios, key=ratios.__getitem__), sum(value < least for value in ratios.values())
    mean = statistics.geometric_mean(ratios.values())
    return [f"- {title}: **{mean:.2f}** over {len(ratios)}; worst {ratios[worst]:.2f}, {worst}; {short} under {least}"]


def _faults(results: Sequence[Result]) -> list[str]:
    return [f"- Failed: {result.name}, {who}: {why}" for result in results for who, why in result.faults.items()]


def _lost(result: Result) -> tuple[float, float]:
    """The seconds that a step of its model loses to the better peer, and to the roofline."""
    ours = result.seconds[OURS]
    best = min(result.seconds.get(peer, ours) for peer in ("eager", INDUCTOR, TUNED))
    return max(0, ours - best) * result.count, max(0, ours - result.floor) * result.count


def subgraphs(results: Sequence[Result]) -> str:
    ranked = sorted((result for result in results if OURS in result.seconds), key=_lost, reverse=True)
    head = ["Case, µs", "Count", "Eager", "Inductor", "Tuned", "solder", "Speed", "Lost to peer", "Lost to roofline"]
    rows = (
        [
            result.name,
            str(result.count),
            *(_number(result.seconds.get(one), 1e6, 1) for one in ("eager", INDUCTOR, TUNED, OURS)),
            _number(_speed(result.seconds, [INDUCTOR, TUNED])),
            *(_number(seconds, 1e6, 1) for seconds in _lost(result)),
        ]
        for result in ranked
    )
    large = [result for result in ranked if result.moved > _LARGE and not result.has_backward]
    slow = [result for result in ranked if result.seconds[OURS] > 1e-3]
    lines = _table(head, rows)
    lines += _summary(
        "Speed against Inductor's better mode", ranked, lambda r: _speed(r.seconds, [INDUCTOR, TUNED]), 0.95
    )
    lines += _summary("Against its default mode", ranked, lambda r: _speed(r.seconds, [INDUCTOR]), 0.95)
    lines += _summary("Against eager", ranked, lambda r: _speed(r.seconds, ["eager"]), 0.95)
    lines += _summary("Against eager, over a millisecond", slow, lambda r: _speed(r.seconds, ["eager"]), 1)
    lines += _summary("Against liger-kernel", ranked, lambda r: _speed(r.kernel_seconds, ["liger"]), 1)
    lines += _summary("Share of the copy rate, over 32 MB", large, lambda r: r.floor / r.seconds[OURS], _NEAR_COPY_RATE)
    return "\n".join(lines + _faults(results))


def models(results: Sequence[Result]) -> str:
    ratios: dict[str, Callable[[Result], float | None]] = {
        "Speed": lambda result: _speed(result.seconds, [INDUCTOR]),
        "Inductor's peak memory over solder's": lambda result: _speed(result.peak, [INDUCTOR]),
        "Speed of a cold compile": lambda result: _speed(result.cold, [INDUCTOR]),
        "Speed of a warm start": lambda result: _speed(result.warm, [INDUCTOR]),
    }
    ranked = sorted((result for result in results if OURS in result.seconds), key=lambda r: ratios["Speed"](r) or 0)
    rows = (
        [
            result.name,
            *(_number(result.seconds.get(one), 1e3) for one in ("eager", INDUCTOR, OURS)),
            *(_number(ratio(result)) for ratio in ratios.values()),
        ]
        for result in ranked
    )
    lines = _table(["Model, ms", "Eager", "Inductor", "solder", *ratios], rows)
    lines += [line for title, ratio in ratios.items() for line in _summary(title, ranked, ratio, 1)]
    return "\n".join(lines + _faults(results))
