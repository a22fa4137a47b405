"""CUDA's settings that can change a kernel's speed, with the numbers and layouts that `cuda.h` gives them."""

from typing import NamedTuple


class Setting(NamedTuple):
    title: str
    number: int
    layout: str = "i"
    """Of its value, as `struct` spells it."""
    default: tuple[float, ...] = (0,)
    is_optional: bool = False
    """Whether some drivers or devices refuse to tell it."""


# CUlaunchAttributeID. Programmatic launches become the data of a graph's edges.
WINDOW = Setting("access policy window", 1, "8xQfii", (0, 0, 0, 0))
"""Its first eight bytes are an address."""
OF_A_NODE = (
    WINDOW,
    Setting("cooperative launch", 2),
    Setting("cluster dimensions", 4, "3I", (0, 0, 0)),
    Setting("cluster scheduling policy", 5, default=(1,)),
    Setting("priority", 8),
    Setting("memory sync domain map", 9, "2B", (0, 1)),
    Setting("memory sync domain", 10),
    Setting("preferred cluster dimensions", 11, "3I", (0, 0, 0), is_optional=True),
    Setting("device-updatable node", 13),
    # The driver gives 0 both for a carve-out of nothing and for none.
    Setting("shared memory carve-out", 14, is_optional=True),
    Setting("NVLink-centric scheduling", 16, is_optional=True),
)

# CUfunction_attribute. The others are fixed by the machine code, or only decide whether a launch is allowed.
OF_A_FUNCTION = (
    Setting("function's shared memory carve-out", 9, default=(-1,)),
    Setting("function's cluster width", 11),
    Setting("function's cluster height", 12),
    Setting("function's cluster depth", 13),
    Setting("function's cluster scheduling policy", 15),
)

# CUlimit
OF_A_CONTEXT = (Setting("L2 fetch granularity", 5, "Q"), Setting("persisting L2 bytes", 6, "Q"))
