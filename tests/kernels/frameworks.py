"""Makes a kernel go wrong, in the framework that the argument names."""

import multiprocessing
import os
import sys

# CuPy gives NVRTC no source for a kernel that an earlier test has left in its disk cache.
os.environ["CUPY_CACHE_IN_MEMORY"] = "1"

GATHER = """
extern "C" __global__ void gather(const float *from, const int *places, float *to) {
  int place = places[threadIdx.x];
  to[threadIdx.x] = from[place]; // gathering
}
"""


def in_torch() -> None:
    import torch

    rows, wanted = torch.ones(100, 8, device="cuda"), torch.tensor([3, 100], device="cuda")
    chosen = rows[wanted]  # torch launches
    print((chosen + 1).sum().item())


def in_cupy() -> None:
    import cupy

    gather = cupy.RawKernel(GATHER, "gather", options=("-lineinfo",))
    places, cells = cupy.zeros(64, cupy.int32), cupy.ones(64, cupy.float32)
    places[41] = 500_000_000
    gather((1,), (64,), (cells, places, cells))  # cupy launches
    print(cells.sum())


def in_pool() -> None:
    import cupy
    import numpy

    gather = cupy.RawKernel(GATHER, "gather", options=("-lineinfo",))
    cells = cupy.asarray(numpy.arange(60, dtype=numpy.float32))
    places = cupy.asarray(numpy.arange(64, dtype=numpy.int32))
    gather((1,), (64,), (cells, places, cupy.empty(64, cupy.float32)))
    cupy.cuda.runtime.deviceSynchronize()


def through_table() -> None:
    import cupy

    follow = cupy.RawKernel('extern "C" __global__ void follow(float **table) { table[0][threadIdx.x] = 1; }', "follow", options=("-lineinfo",))
    cells, table = cupy.zeros(60, cupy.float32), cupy.ndarray(1, cupy.uint64, cupy.cuda.alloc(8))
    table.fill(cells.data.ptr)
    follow((1,), (64,), (table,))
    cupy.cuda.runtime.deviceSynchronize()


def in_triton() -> None:
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def pick(cells, places, width, COUNT: tl.constexpr):
        own = tl.arange(0, COUNT)
        place = tl.load(places + own)
        tl.store(cells + own, tl.load(cells + place * width))  # picking

    places = torch.zeros(128, dtype=torch.int32, device="cuda")
    places[41] = 70_000
    pick[(1,)](torch.ones(128, device="cuda"), places, 40_000, COUNT=128)
    torch.cuda.synchronize()


def without_mask() -> None:
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def double(cells, doubled, count, COUNT: tl.constexpr):
        own = tl.arange(0, COUNT)
        tl.store(doubled + own, 2 * tl.load(cells + own), mask=own < count)

    cells = torch.ones(100, device="cuda")
    double[(1,)](cells, torch.empty_like(cells), 100, COUNT=128)
    torch.cuda.synchronize()


def product() -> None:
    import torch

    rows = torch.arange(64.0, device="cuda").reshape(8, 8)
    print((rows @ rows).softmax(1).sum().item())


def in_worker() -> None:
    worker = multiprocessing.Process(target=in_torch)
    worker.start()
    worker.join()


if __name__ == "__main__":
    ways = {"torch": in_torch, "cupy": in_cupy, "triton": in_triton, "worker": in_worker}
    {**ways, "unmasked": without_mask, "pooled": in_pool, "table": through_table, "product": product}[sys.argv[1]]()
