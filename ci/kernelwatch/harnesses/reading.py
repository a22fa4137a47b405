"""What one run of another harness says of one series."""

from dataclasses import dataclass

from kernelwatch.series import Series


@dataclass(frozen=True)
class Reading:
    series: Series
    samples: tuple[float, ...] = ()
    """In the series' unit, which for any time is seconds. Empty if it failed or was skipped."""
    failure: str = ""
    skipped: str = ""
    """The harness's reason for either."""
    selector: str = ""
    """The harness's own name for it, by which it can be run alone."""
