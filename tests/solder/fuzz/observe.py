"""All that a caller can see of one call. Reproductions quote this function, so it uses nothing but torch."""

import torch


def observe(function, inputs):
    torch.manual_seed(0)
    outputs = function(*inputs)
    homes = [x.untyped_storage().data_ptr() if x.numel() else None for x in (*inputs, *outputs)]
    seen = {}
    for n, y in enumerate(outputs):
        seen["values", n] = y.detach()
        seen["strides", n] = [y.stride(dim) for dim in range(y.dim()) if y.shape[dim] > 1 and y.numel()]
        seen["aliases", n] = [m for m, home in enumerate(homes) if home and home == homes[len(inputs) + n]]
        seen["requires_grad", n] = y.requires_grad
    if roots := [y for y in outputs if y.requires_grad]:
        upstream = [(torch.arange(y.numel()) * 7 % 11 % 4 * 2 - 2).view(y.shape).to(y) for y in roots]
        gradients = torch.autograd.grad(roots, [x for x in inputs if x.requires_grad], upstream, materialize_grads=True)
        seen |= {("gradient", n): gradient.detach() for n, gradient in enumerate(gradients)}
    return seen | {("storage of input", n): x.new_empty(0).set_(x.untyped_storage()) for n, x in enumerate(inputs)}
