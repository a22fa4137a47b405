"""A step of decoding, with a static cache and `scaled_dot_product_attention`."""

import pytest
import torch
from torch.nn import functional

from solder.ir.program import Allocate
from solder.schedule.traffic import bytes_touched
from tests.solder.rungs import check, every_rung, scheduled

HEADS, HEAD_SIZE = 8, 32


def by_expand(x):
    batch, groups, length, size = x.shape
    return x[:, :, None].expand(batch, groups, HEADS // groups, length, size).reshape(batch, HEADS, length, size)


def by_interleave(x):
    return x.repeat_interleave(HEADS // x.shape[1], 1)


def by_index_copy(cache, positions, new):
    cache.index_copy_(2, positions, new)


def by_assignment(cache, positions, new):
    cache[:, :, positions] = new


def decoder(repeat=by_expand, write=by_index_copy, masked=True):
    def step(query, key, value, keys, values, positions):
        write(keys, positions, key)
        write(values, positions, value)
        mask = torch.arange(keys.shape[2], device=keys.device) <= positions[:, None] if masked else None
        operands = (keys, values) if repeat is None else (repeat(keys), repeat(values))
        return functional.scaled_dot_product_attention(query, *operands, mask, enable_gqa=repeat is None)

    return step


def inputs(queries=1, length=200, groups=2, batch=2):
    shapes = [(HEADS, queries), *[(groups, queries)] * 2, *[(groups, length)] * 2]
    tensors = [torch.randn(batch, *shape, HEAD_SIZE, dtype=torch.bfloat16) for shape in shapes]
    return *tensors, torch.arange(queries) + length // 2


STEPS = {
    "expand": decoder(),
    "interleave": decoder(by_interleave, by_assignment),
    "enable_gqa": decoder(None),
    "unmasked": decoder(masked=False),
}


@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize("name", STEPS)
def test_the_cache_is_never_copied(name, queries):
    arguments = inputs(queries, length=1024)
    evaluator = scheduled(STEPS[name], *arguments)
    (program,) = evaluator.programs
    assert evaluator.fallbacks == []
    assert max(step.buffer.bytes for step in program.steps if isinstance(step, Allocate)) < arguments[3].nbytes / 2


@every_rung
@pytest.mark.parametrize(("name", "queries", "groups"), [("expand", 1, 2), ("enable_gqa", 3, 4), ("interleave", 2, 8)])
def test_a_step_matches_eager(name, queries, groups, rung):
    check(STEPS[name], *inputs(queries, groups=groups), rung=rung)


@every_rung
def test_a_cache_may_grow_and_a_wholly_masked_row_gives_zeros(rung):
    def attend(query, keys, values, mask):
        return functional.scaled_dot_product_attention(query, by_expand(keys), by_expand(values), mask, scale=0.3)

    def arguments(length):
        query, _, _, keys, values, _ = inputs(length=length, batch=3)
        mask = torch.rand(3, 1, 1, length) > 0.5
        mask[1] = False
        return query, keys, values, mask

    check(attend, *arguments(80), rung=rung, dynamic=None, then=[arguments(131), arguments(2)])


@pytest.mark.parametrize("case", ["many queries", "training", "causal", "by option"])
def test_other_attention_stays_with_the_library(case):
    query, _, _, keys, values, _ = inputs(32 if case == "many queries" else 2)

    def attend(query, keys, values):
        repeated = by_expand(keys), by_expand(values)
        return functional.scaled_dot_product_attention(query, *repeated, is_causal=case == "causal")

    options = {"attention": "aten"} if case == "by option" else {}
    (fallback,) = scheduled(attend, query.requires_grad_(case == "training"), keys, values, **options).fallbacks
    assert "scaled_dot_product" in fallback


def attend(query, keys, values, positions):
    mask = torch.arange(keys.shape[2], device=keys.device) <= positions[:, None]
    return functional.scaled_dot_product_attention(query, by_expand(keys), by_expand(values), mask)


def one_tensor_for_all_layers(query, new, cache, positions):
    for layer in cache:
        layer[0].index_copy_(2, positions, new)
        layer[1][:, :, positions] = -new
        query = attend(query, layer[0], layer[1], positions)
    return query


def slices(query, new, cache, positions):
    cache[0, 0, :, :, 100:101] = new
    cache[0, 1, :, :, 100:101] += new
    return attend(query, cache[0, 0, :, :, :200], cache[0, 1, :, :, :200], positions)


def part_of_the_batch(query, new, cache, positions):
    cache[1, 0, :1, :, positions] = new[:1]
    return attend(query[:1], cache[1, 0, :1], cache[1, 1, :1], positions)


def two_steps(query, new, cache, positions):
    for step in range(2):
        cache[0, 0].index_copy_(2, positions - step, new * (step + 2))
        query = attend(query, cache[0, 0], cache[0, 1], positions)
    return query


CACHES = [one_tensor_for_all_layers, slices, part_of_the_batch, two_steps]


def cache_inputs(length):
    query, new, _, keys, _, positions = inputs(length=length)
    return query, new, torch.randn(2, 2, *keys.shape, dtype=keys.dtype), positions


@pytest.mark.parametrize("step", CACHES)
def test_no_kernel_rewrites_a_cache_that_is_written_through_views(step):
    arguments = cache_inputs(1024)
    evaluator = scheduled(step, *arguments)
    assert evaluator.fallbacks == []
    assert max(bytes_touched(kernel.stores) for kernel in evaluator.kernels) < arguments[2][0, 0, 0].nbytes / 2


@every_rung
@pytest.mark.parametrize("step", CACHES)
def test_a_cache_that_is_written_through_views_matches_eager(step, rung):
    check(step, *cache_inputs(208), rung=rung)
