"""The drills: edits to solder's source, each with the verdict that the gate must give it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Edit(NamedTuple):
    file: str
    """For a drill of solder, under `compiler/solder`."""
    old: str
    new: str


@dataclass(frozen=True)
class Drill:
    name: str
    edits: Sequence[Edit]
    bench: str
    """What is gated."""
    target: str
    """The benchmark that must get the verdict."""
    verdict: str
    cause: str = ""
    """A pattern for its cause. Empty if no generated code may change."""
    always_time: bool = False
    adds_memory: bool = False


_TRITON = "codegen/triton.py"
_PROGRAM = """        self.line(f"program = tl.program_id(0){self.index_cast}")\n"""
_SCALE = "index0_loads.track_scale('solder')"

DOZEN = (
    r"\.track_(scale|scale_small|row_sum|softmax_temp|pad_small|cat3|rope|layernorm|softmax_small|rms_norm_small"
    r"|square|small)\('solder"
)
"""Small kernels and a large matmul among them."""

DENSE_LOADS = Drill(
    "dense-loads",
    [
        Edit(
            _TRITON,
            "            case Load():\n",
            """\
            case Load() if not value.free and value.mask is ALWAYS:
                bound = [axis for axis in self.blocks if axis in self.names]
                live = [f"({axis.name} < {self.index(axis.size)})" for axis in bound]
                pointer, mask = self._access(value, frozenset(bound), live)
                return f"tl.load({pointer}, {mask}, other=0)" if mask else f"tl.load({pointer})"
            case Load():
""",
        )
    ],
    bench=r"^index0_loads\..*solder",
    target="index0_loads.track_vocab_softmax('solder')",
    verdict="slower",
    cause=r"global loads \d+ → \d+",
)

UNMASKED_IDENTITY = Drill(
    "unmasked-identity",
    [Edit("ir/node.py", "key = (cls, *fields)", 'key = (cls, *(fields[:-1] if cls.__name__ == "Load" else fields))')],
    bench=r"^masked_loads\.track_(resize_chunks|pad)\(",
    target="masked_loads.track_resize_chunks('solder')",
    verdict="wrong",
    cause=r"instructions \d+ → \d+",
)

LOST_EPILOGUE = Drill(
    "lost-epilogue",
    [Edit("schedule/merge.py", "(first.template and second.reduced):", "first.template:")],
    bench=r"^matmul_templates\.track_(bias_gelu|batched|small)\('template",
    target="matmul_templates.track_batched('template')",
    verdict="slower",
    cause="1 kernel → 2",
)

# One kernel is bound by memory, and does the first 3% of its work again at the end, when the cache has lost it.
THREE_PERCENT = Drill(
    "three-percent",
    [
        Edit(
            "codegen/launch.py",
            "    return product(ceil_div(axis.size, kernel.blocks[axis]) for axis in kernel.axes)\n",
            """\
    count = product(ceil_div(axis.size, kernel.blocks[axis]) for axis in kernel.axes)
    return count + round(0.03 * count.hint) if kernel_name(kernel) == "solder_mul_add" else count
""",
        ),
        Edit(
            _TRITON,
            _PROGRAM,
            _PROGRAM
            + """\
        if kernel_name(self.kernel) == "solder_mul_add":
            (axis,) = self.kernel.axes
            self.line(f"program = program % {self.grouped(ceil_div(axis.size, self.blocks[axis]))}")
""",
        ),
    ],
    bench=DOZEN,
    target=_SCALE,
    verdict="slower",
    cause=r"programs \d+ → \d+",
)

MOVED_ALLOCATIONS = Drill(
    "moved-allocations",
    [
        Edit(
            "codegen/module.py",
            "        lines = []\n",
            """\
        steps.insert(0, f"gap = torch.empty(3 << 17, dtype=torch.uint8, device={self._argument(self.target.device)})")
        lines = []
""",
        )
    ],
    bench=DOZEN,
    target=_SCALE,
    verdict="unchanged",
    always_time=True,
    adds_memory=True,
)

COMMENT = Drill(
    "comment",
    [Edit(_TRITON, _PROGRAM, _PROGRAM + '        self.line("# A comment, which moves every line after it.")\n')],
    bench=DOZEN,
    target=_SCALE,
    verdict="unchanged",
)

DRILLS = (DENSE_LOADS, UNMASKED_IDENTITY, LOST_EPILOGUE, THREE_PERCENT, MOVED_ALLOCATIONS, COMMENT)

EVERY_KERNEL = [
    Edit(_TRITON, _PROGRAM, _PROGRAM + '        self.line("program = tl.num_programs(0) - 1 - program")\n'),
    # A persistent matmul takes its tiles from a loop.
    Edit(
        "codegen/triton_matmul.py",
        """f"for program in tl.range({bounds}, flatten=True):"):\n""",
        """f"for turn in tl.range({bounds}, flatten=True):"):
            self.line(f"program = {tiles} - 1 - turn")\n""",
    ),
]
"""Gives every kernel that has a grid new machine code."""
