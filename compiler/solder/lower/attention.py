"""The operations with which the front end annotates attention."""

import torch

from solder.frontend.attention import UNROUNDED, UNROUNDED_SCORES
from solder.frontend.flex import BLOCK_SPARSE
from solder.ir.index import ZERO
from solder.ir.memory import View
from solder.ir.values import TRUE, Sparse, Value, apply, index_value, load
from solder.lower.rule import Site, lowers


@lowers(UNROUNDED, UNROUNDED_SCORES)
def _unrounded(site: Site, x: View) -> Value:
    return site.read(x)


@lowers(BLOCK_SPARSE)
def _block_sparse(site: Site, mask: View, lists: list[View], block: list[int]) -> Value:
    batch, head, *places = site.index
    loads: list[Value] = []
    for number, (counts, indices) in enumerate(zip(lists[::2], lists[1::2], strict=True)):
        line = (batch, head, places[number // 2] // block[number // 2])
        count = apply("minimum", load(counts, line).to(torch.int32), index_value(indices.shape[-1], torch.int32))
        loads += [count, load(indices, (*line, ZERO))]
    return Sparse(torch.bool, site.read(mask), TRUE, tuple(loads), (block[0], block[1]))
