"""Takes the place of `do_bench` and `do_bench_cudagraph`, and learns from `perf_report` what they time."""

from __future__ import annotations

import copy
import functools
import inspect
import statistics
from typing import Any

from kernelwatch.worker.live.session import is_benchmark, report_untimed, take_over
from kernelwatch.worker.live.sites import site_of, surroundings
from kernelwatch.worker.live.timed import Method, Timed
from kernelwatch.worker.live.values import leaves, simple

_SUMMARIES: dict[str, Any] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


def patch(testing: Any) -> None:
    testing.do_bench = _taken_over(testing.do_bench, "cold")
    testing.do_bench_cudagraph = _taken_over(testing.do_bench_cudagraph, "graph")
    run = testing.Mark._run

    @functools.wraps(run)
    def run_named(mark: Any, plot: Any, *arguments: Any, **options: Any) -> Any:
        named = copy.copy(mark)
        named.fn = functools.partial(_at_point, mark.fn, plot)
        return run(named, plot, *arguments, **options)

    testing.Mark._run = run_named


def _taken_over(original: Any, method: Method) -> Any:
    signature = inspect.signature(original)

    @functools.wraps(original)
    def timer(*arguments: Any, **options: Any) -> Any:
        bound = signature.bind(*arguments, **options)
        bound.apply_defaults()
        given = bound.arguments
        summary = _SUMMARIES.get(given.get("return_mode", "mean"))
        if summary is None or not is_benchmark():
            return original(*arguments, **options)

        # Some scripts pass one tensor, whose rows have no gradients to drop.
        tensors = given.get("grad_to_none")
        tensors = [] if tensors is None or hasattr(tensors, "grad") else list(tensors)
        for tensor in tensors if method == "graph" else ():
            # As Triton does: an earlier forward pass would tie the backward pass to a stream that is not captured.
            tensor.detach_().requires_grad_(True)

        def drop_gradients() -> None:
            for tensor in tensors:
                tensor.grad = None

        seconds = take_over(Timed(given["fn"], method, drop_gradients), lambda: site_of(given["fn"]))
        milliseconds = [1e3 * value for value in seconds]
        if given.get("quantiles") is None:
            return summary(milliseconds)
        quantiles = [_quantile(sorted(milliseconds), float(share)) for share in given["quantiles"]]
        return quantiles[0] if len(quantiles) == 1 else quantiles

    return timer


def _quantile(ordered: list[float], share: float) -> float:
    if not 0 <= share <= 1:
        raise ValueError(f"a quantile lies between 0 and 1, unlike {share}")
    below, rest = divmod(share * (len(ordered) - 1), 1)
    low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
    return low + rest * (high - low)


def _at_point(function: Any, plot: Any, /, **arguments: Any) -> Any:
    point = {key: simple(value) for name in plot.x_names for key, value in leaves(name, arguments[name])}
    line = arguments[plot.line_arg]
    titles = (title for value, title in zip(plot.line_vals, plot.line_names) if value is line)
    point[plot.line_arg] = simple(line) or repr(str(next(titles, "")))
    before = surroundings.plot, surroundings.point, surroundings.plotted
    surroundings.plot = str(plot.plot_name or getattr(function, "__name__", ""))
    surroundings.point = {name: text for name, text in point.items() if text}
    surroundings.plotted = getattr(inspect.unwrap(function), "__code__", None)
    try:
        timings = surroundings.timings
        result = function(**arguments)
        if surroundings.timings == timings and is_benchmark():
            report_untimed(site_of(None))
        return result
    finally:
        surroundings.plot, surroundings.point, surroundings.plotted = before
