"""Launches small PyTorch kernels, and prints the microseconds that each takes."""

import time

import torch

LAUNCHES = 30_000


def loop(cells: torch.Tensor) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(LAUNCHES):
        cells.add_(1)
    torch.cuda.synchronize()
    return (time.perf_counter() - started) / LAUNCHES * 1e6


print("microseconds", min(loop(torch.zeros(64, device="cuda")) for _ in range(3)))
