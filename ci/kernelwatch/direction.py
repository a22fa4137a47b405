"""Which way a series gets better. The gate, `judge` and the history all ask here."""

import re

_PER_TIME = r"(?i:(/ ?|\bper[ _])(s|secs?|second|ms|[uµμ]s|ns|min|minute|h|hr|hour)\b)"
_NAMED_RATE = r"(?i:hz|\b[fqr]ps|bps|[kmgtpe]flops)\b|\b[kKMGTPE]?(FL|I)?OPS\b"
_RATE = re.compile(f"{_PER_TIME}|{_NAMED_RATE}")
# The small s is a plural: GFLOPs is a count, where GFLOPS and GFLOP/s are rates.
_PLURAL = re.compile(r"(?<=FLOP)s\b")


def higher_is_better(setting: bool | None, attribute: bool | None, unit: str) -> bool:
    """By the project's settings; failing those, by the benchmark's attribute; failing that, if its unit is a rate."""
    if setting is not None:
        return setting
    if attribute is not None:
        return attribute
    return bool(_RATE.search(_PLURAL.sub("", unit)))
