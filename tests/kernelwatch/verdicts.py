"""Verdicts as a gate of HEAD against BASE would write them."""

import msgspec

from kernelwatch.results.context import Context
from kernelwatch.results.verdict import Row, Verdict, write_verdict

BASE, HEAD, NEWER = "a" * 40, "b" * 40, "c" * 40


def slower(name="suite.time_it", ratio=1.1, **fields):
    figures = {"low": ratio - 0.01, "high": ratio + 0.01, "base": 1e-3, "head": ratio * 1e-3, "replicates": 8}
    return Row(name, "slower", ratio, **figures, **{"blocks": True} | fields)


def unchanged(name="suite.time_other"):
    return Row(name, "unchanged", 1.0, 0.99, 1.01, 1e-3, 1e-3, 8)


def save_verdict(path, *rows, base=BASE, head=HEAD, notes=(), suites=(), **context):
    sides = {"base": {"name": "main", "commit": base}, "head": {"name": "HEAD", "commit": head}}
    command = {"command": ["kernelwatch", "gate", base[:12], head[:12]]}
    context = msgspec.convert(sides | command | context, Context)
    write_verdict(Verdict(list(rows), len(rows), list(suites), list(notes), context), path)
    return path
