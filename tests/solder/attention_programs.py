"""Attention as people write it. Each program takes queries, keys and values of (batch, heads, length, head size)."""

import math

import torch
import torch.nn.functional as F


def distances(q, k):
    """How far each key lies before each query. The last query stands at the last key."""
    queries, keys = q.shape[-2], k.shape[-2]
    return torch.arange(keys - queries, keys, device=q.device)[:, None] - torch.arange(keys, device=q.device)


def scaled(q, k):
    return q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])


def plain(q, k, v):
    return scaled(q, k).softmax(-1) @ v


def einsum(q, k, v):
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    weights = (torch.einsum("bqhd,bkhd->bhqk", q, k) * 0.125).softmax(-1)
    return torch.einsum("bhqk,bkhd->bqhd", weights, v).flatten(2)


def softmax_in_fp32(q, k, v):
    wide = torch.promote_types(q.dtype, torch.float32)
    weights = F.softmax(torch.bmm(q.flatten(0, 1), k.flatten(0, 1).mT) * 0.125, -1, dtype=wide)
    return torch.bmm(weights.to(v.dtype), v.flatten(0, 1))


def all_in_fp32(q, k, v):
    wide = torch.promote_types(q.dtype, torch.float32)
    return plain(q.to(wide), k.to(wide), v.to(wide)).to(q.dtype)


def scaled_queries(q, k, v):
    return ((q * q.shape[-1] ** -0.5) @ k.mT).softmax(-1) @ v


def soft_cap(q, k, v):
    return (30 * torch.tanh(scaled(q, k) / 30)).softmax(-1) @ v


def causal(q, k, v):
    ones = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device)
    return scaled(q, k).masked_fill(ones.triu(1 + k.shape[-2] - q.shape[-2]), -math.inf).softmax(-1) @ v


def window(q, k, v):
    back = distances(q, k)
    return torch.where((back >= 0) & (back < 40), scaled(q, k), q.new_full((), -6e4)).softmax(-1) @ v


def alibi(q, k, v):
    slopes = 2 ** -torch.arange(1.0, q.shape[1] + 1, device=q.device)
    bias = -slopes[:, None, None] * distances(q, k).abs()
    return (scaled(q, k) + bias.to(q.dtype)).softmax(-1) @ v


def grouped(q, k, v):
    k, v = (x[:, ::2].repeat_interleave(2, 1) for x in (k, v))
    return causal(q, k, v).transpose(1, 2).contiguous()


def narrower_values(q, k, v):
    return soft_cap(q, k, v[..., :24])


def two_products(q, k, v):
    return ((q[..., :16] @ k[..., :16].mT + q[..., 16:] @ k[:, :1, :, 16:].mT) * 0.125).softmax(-1) @ v


def keys_first(q, k, v):
    return (v.mT @ scaled(k, q).mT.softmax(-1).mT).mT


def grouped_einsum(q, k, v):
    q, k, v = q.transpose(1, 2).unflatten(2, (2, -1)), k[:, :2].transpose(1, 2), v[:, :2].transpose(1, 2)
    weights = (torch.einsum("bqhgd,bkhd->bhgqk", q, k) / 8).softmax(-1)
    return torch.einsum("bhgqk,bkhd->bqhgd", weights / 2, v)


def shifted_first(q, k, v):
    scores = scaled(q, k)
    return (scores - scores.amax(-1, keepdim=True).detach()).softmax(-1) @ v


def shifted_by_max(q, k, v):
    scores = scaled(q, k)
    scores = scores - scores.max(dim=-1, keepdim=True).values.detach()
    return scores.softmax(-1, dtype=torch.promote_types(q.dtype, torch.float32)).to(v.dtype) @ v


def by_hand(q, k, v):
    scores = scaled(q, k)
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True) @ v


def added(q, k, v, bias):
    return (scaled(q, k) + bias).softmax(-1) @ v


def filled(q, k, v, keep, fill):
    return scaled(q, k).masked_fill(~keep, fill).softmax(-1) @ v


TRAINED = [plain, einsum, softmax_in_fp32, all_in_fp32, scaled_queries, soft_cap, causal, window, alibi, grouped]
TRAINED += [narrower_values, two_products, keys_first, grouped_einsum, shifted_first, shifted_by_max]
PROGRAMS = [*TRAINED, by_hand]
