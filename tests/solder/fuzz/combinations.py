"""Steps in the arrangements where fusion goes wrong, which chance alone would seldom produce."""

from tests.solder.fuzz.steps import frexp, gather, masked, pad, reduction, scan, scan_call, scatter, sort, update


def between_masks(b, a):
    """What a masked-off element holds must neither enter the operation nor come out of it."""
    before, after = b.choose((True, True), (True, False), (False, True))
    result = b.choose(scan, scan, sort, frexp, gather, gather, scatter)(b, masked(b, a) if before else a)
    return masked(b, result) if after else result


def under_two_masks(b, a):
    """One operation on two loads of a buffer that differ in their masks, and perhaps in nothing else."""
    dim, width = b.dim(a), b.choose(1, 2)
    call = b.choose(*[scan_call(b, b.choose(dim, b.dim(a)))] * 3, f".sort(dim={dim}, stable=True).values")
    first = pad(b, a, dim, 0, width)
    if b.chance(0.5):
        second = pad(b, a, dim, width, 0)
    else:
        shorter = b.let(f"{a}[{':, ' * dim}:-1]")
        second = pad(b, shorter, dim, 0, width + 1)
    first, second = b.let(first + call), b.let(second + call)
    return b.let(f"{first} - 2 * {second}", f"torch.cat([{first}, {second}], {dim})")


def reduction_of_scan(b, a):
    return reduction(b, b.choose(scan, scan, sort, gather)(b, a))


def update_between_reads(b, a):
    """Each read is of other elements than the one written, so it must stay on its own side of the update."""
    a = b.let(f"{a}.clone()") if b[a].requires_grad or b.chance(0.2) else a
    reads = [gather, scan, masked, reduction, sort]
    if b.chance(0.8):
        b.results.append(b.choose(*reads)(b, a))
    update(b, a)
    return b.choose(*reads)(b, a) if b.chance(0.7) else a
