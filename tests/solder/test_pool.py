"""Large CPU buffers come from a caching allocator, and are ordinary tensors all the same."""

import io
import os
import time

import pytest
import torch

from solder.runtime import pool

ELEMENTS = pool.MIN_BYTES


def empty(elements=ELEMENTS):
    return pool.empty(elements, (elements,), (1,), torch.float32)


def wait_until_nothing_is_idle():
    deadline = time.monotonic() + 60
    while pool.idle_bytes() and time.monotonic() < deadline:
        time.sleep(0.1)
    return pool.idle_bytes() == 0


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_result_is_reused_only_once_nothing_refers_to_it(dynamic):
    compiled, x = torch.compile(lambda x: x + 1, backend="solder", dynamic=dynamic), torch.zeros(ELEMENTS)
    first = compiled(x)
    address, part = first.data_ptr(), first[:5].numpy()
    del first
    second = compiled(x + 1)
    assert second.data_ptr() != address and part.tolist() == [1] * 5
    del part
    assert pool.idle_bytes() >= x.nbytes
    assert compiled(x).data_ptr() == address


def test_a_tensor_can_be_resized_saved_and_shared():
    values = torch.arange(ELEMENTS + 3.0)
    tensor = empty(len(values)).copy_(values)
    assert tensor.untyped_storage().nbytes() == values.nbytes and tensor.data_ptr() % 64 == 0
    torch.save(tensor, file := io.BytesIO())
    assert torch.equal(torch.load(io.BytesIO(file.getvalue())), values)
    assert torch.equal(tensor.resize_(3 * ELEMENTS)[: len(values)], values)
    assert torch.equal(tensor.share_memory_()[: len(values)], values)
    for size in (0, 1, 100):
        assert empty().untyped_storage().resize_(size).nbytes() == size


def test_too_large_a_tensor_gets_torchs_error():
    with pytest.raises(RuntimeError, match="allocate"):
        empty(2**58)


def test_idle_memory_is_bounded_and_goes_back():
    assert wait_until_nothing_is_idle()
    sizes = [int(ELEMENTS * 1.15**step) for step in range(12)]
    for size in sizes:
        empty(size)
    assert 0 < pool.idle_bytes() < 4 * sum(sizes)
    assert wait_until_nothing_is_idle()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_starts_with_nothing_idle_and_can_allocate():
    empty()
    if not (child := os.fork()):
        inherited = pool.idle_bytes()
        empty()
        os._exit(int(inherited or not pool.idle_bytes()))
    assert os.waitpid(child, 0)[1] == 0


def test_the_profiler_sees_the_memory():
    with torch.profiler.profile(profile_memory=True) as profile, torch.profiler.record_function("allocating"):
        kept = empty()
    assert next(one for one in profile.events() if one.name == "allocating").cpu_memory_usage == kept.nbytes
