"""Makes a kernel fault, in the framework that the argument names."""

import multiprocessing
import sys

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


def in_worker() -> None:
    worker = multiprocessing.Process(target=in_torch)
    worker.start()
    worker.join()


if __name__ == "__main__":
    {"torch": in_torch, "cupy": in_cupy, "worker": in_worker}[sys.argv[1]]()
