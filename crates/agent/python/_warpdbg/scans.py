"""Looks for NaNs and infinities in tensors, without waiting for the GPU."""

import array
import ctypes
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from . import agent

SLOTS_IN_BATCH = 4096
launch = agent.library.warpdbg_scan
launch.argtypes = [ctypes.c_size_t] * 4


def patterns(bits: int, least_infinity: int, least_nan: int) -> tuple[int, ...]:
    """Returns the signs of a word full of floats, and the addends that carry into them from each bound on."""
    sign, repeated = 1 << bits - 1, (2**64 - 1) // (2**bits - 1)
    return sign * repeated, (sign - least_infinity) * repeated, (sign - least_nan) * repeated


FORMATS = {
    torch.float64: patterns(64, 0x7FF << 52, (0x7FF << 52) + 1),
    torch.float32: patterns(32, 0x7F80_0000, 0x7F80_0001),
    torch.bfloat16: patterns(16, 0x7F80, 0x7F81),
    torch.float16: patterns(16, 0x7C00, 0x7C01),
    torch.float8_e5m2: patterns(8, 0x7C, 0x7D),
    torch.float8_e4m3fn: patterns(8, 0x7F, 0x7F),
}
FORMATS |= {torch.complex128: FORMATS[torch.float64], torch.complex64: FORMATS[torch.float32]}


class Flaws(NamedTuple):
    """The offsets in bytes of a tensor's first value that is not finite, and of its first NaN."""

    first: int
    nan: int | None


def can_scan(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.dtype in FORMATS
        and (value.is_cuda or value.is_cpu)
        and value.layout is torch.strided
        and not value.is_nested
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and value.data_ptr() != 0
    )


def is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    expected = 1
    for stride, length in sorted(zip(strides, shape)):
        if length > 1 and stride != expected:
            return False
        expected *= length
    return True


def packed(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a tensor whose elements have no gaps between them, though they may be in any order."""
    return (
        tensor if tensor.is_contiguous() or is_dense(tensor.shape, tensor.stride()) else tensor.contiguous()
    )


def scan_on_host(tensor: torch.Tensor) -> Flaws | None:
    size, flat = tensor.element_size(), packed(tensor).detach().as_strided([tensor.numel()], [1])
    flat = flat.float() if size == 1 else flat
    if math.isfinite(abs(flat.sum().item())):
        return None
    first, nan = (
        size * int(flags.byte().argmax()) if flags.any() else None
        for flags in (~flat.isfinite(), flat.isnan())
    )
    return None if first is None else Flaws(first, nan)


class Batch:
    """Room on the GPU for the results of the scans in one stream."""

    def __init__(self, device: int) -> None:
        self.slots = torch.zeros(SLOTS_IN_BATCH, 2, dtype=torch.int64, device=torch.device("cuda", device))
        self.stream, self.address, self.used = torch.cuda.current_stream(device), self.slots.data_ptr(), 0
        self.event: Any = None
        self.found: dict[int, Flaws] | None = None

    def send(self, stream: Any) -> None:
        """Starts to copy the results to the host, after the work in a stream."""
        self.copy, self.found = (
            torch.empty(self.used, 2, dtype=torch.int64, device="cpu", pin_memory=True),
            None,
        )
        with torch.cuda.stream(stream):
            self.copy.copy_(self.slots[: self.used], non_blocking=True)
            self.event = stream.record_event()

    def is_ready(self) -> bool:
        return self.found is not None or (self.event is not None and self.event.query())

    def flaws(self) -> dict[int, Flaws]:
        if self.found is None:
            self.event.synchronize()
            # A slot holds the complement of each offset, or 0 for none.
            rows = enumerate(self.copy.tolist())
            self.found = {slot: Flaws(~first, ~nan if nan else None) for slot, (first, nan) in rows if first}
        return self.found


# The place of a result on the GPU, or else the result.
Scan = tuple[Batch, int] | Flaws | None


def outcome(scan: Scan) -> Flaws | None:
    return scan if scan is None or isinstance(scan, Flaws) else scan[0].flaws().get(scan[1])


class Scanner:
    """Starts scans, and keeps their batches until they are sent."""

    def __init__(self) -> None:
        self.current: dict[tuple[int, int], Batch] = {}
        self.unsent: list[Batch] = []

    def scan(self, tensors: Sequence[torch.Tensor]) -> list[Scan]:
        devices = {tensor.get_device() for tensor in tensors}
        if len(devices) != 1 or len(tensors) > SLOTS_IN_BATCH:
            return [self.scan([tensor])[0] for tensor in tensors]
        if (device := devices.pop()) < 0:
            return [scan_on_host(tensor) for tensor in tensors]
        if device != torch._C._cuda_getDevice():
            with torch.cuda.device(device):
                return self.scan(tensors)
        stream = torch._C._cuda_getCurrentRawStream(device)
        batch = self.current.get((device, stream))
        if batch is None or batch.used + len(tensors) > SLOTS_IN_BATCH:
            batch = self.current[device, stream] = Batch(device)
            self.unsent.append(batch)
        entries, tensors = array.array("Q"), [packed(tensor) for tensor in tensors]
        for tensor in tensors:
            entries.extend((tensor.data_ptr(), tensor.nbytes, *FORMATS[tensor.dtype]))
        first, batch.used = batch.used, batch.used + len(tensors)
        if code := launch(entries.buffer_info()[0], len(tensors), batch.address + 16 * first, stream):
            raise RuntimeError(f"the driver has refused the scan for NaNs, with error {code}")
        return [(batch, slot) for slot in range(first, batch.used)]

    def send(self) -> list[Batch]:
        batches, self.unsent, self.current = self.unsent, [], {}
        for batch in batches:
            batch.send(batch.stream)
        return batches

    def has_nan(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Scans some tensors, and waits for that."""
        scans = self.scan(tensors)
        self.send()
        return any(flaws and flaws.nan is not None for flaws in map(outcome, scans))
