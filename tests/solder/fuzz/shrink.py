"""Greedy shrinking, for any kind of case."""

import math
import time


def shrink(case, simpler, still_fails, seconds=math.inf):
    """A failing case such that none of `simpler(case)` fails, unless the time ran out first."""
    deadline, tried = time.monotonic() + seconds, {case}
    while True:
        for candidate in simpler(case):
            if time.monotonic() > deadline:
                return case
            if candidate not in tried:
                tried.add(candidate)
                if still_fails(candidate):
                    case = candidate
                    break
        else:
            return case
