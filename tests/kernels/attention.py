"""An attention kernel in Triton, and what NumPy gives for its tiles.

Usage: attention.py FOLDER MODE. It writes `tiles.npz` there, with the tiles of block 1 in the loop's second turn.
The mode `prepare` needs no GPU, and also writes the kernel's PTX, its inputs and its description. The others
launch it: `sound`, `empty` with no key, `stride` with a wrong one, and `short` with too few values.
"""

import json
import sys
from pathlib import Path

import numpy
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

ROWS, WIDTH, LENGTH, SCALE = 64, 32, 100, 0.125


@triton.jit
def exponentials(scores, peak):
    shifted = scores - peak[:, None]  # shifts
    return tl.exp(shifted)  # raises


@triton.jit
def attend(Q, K, V, O, length, stride, scale, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    offs_m = tl.program_id(0) * ROWS + tl.arange(0, ROWS)  # begins
    offs_d = tl.arange(0, WIDTH)
    q = tl.load(Q + offs_m[:, None] * WIDTH + offs_d[None, :])
    peak = tl.full([ROWS], float("-inf"), tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    acc = tl.zeros([ROWS, WIDTH], tl.float32)
    for start in range(0, 2 * ROWS, ROWS):
        keys = start + tl.arange(0, ROWS)
        k = tl.load(K + keys[:, None] * stride + offs_d[None, :])  # loads keys
        qk = tl.dot(q, tl.trans(k)) * scale
        qk = tl.where(keys[None, :] < length, qk, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(qk, 1))  # reduces
        p = exponentials(qk, new_peak)
        alpha = tl.exp(peak - new_peak)  # rescales
        peak = new_peak
        total = total * alpha + tl.sum(p, 1)  # sums
        p = p.to(tl.float16)
        v = tl.load(V + keys[:, None] * WIDTH + offs_d[None, :])  # loads values
        acc = acc * alpha[:, None] + tl.dot(p, v)
    tl.store(O + offs_m[:, None] * WIDTH + offs_d[None, :], (acc / total[:, None]).to(tl.float16))  # stores


def expected_tiles(q: numpy.ndarray, k: numpy.ndarray, v: numpy.ndarray) -> dict[str, numpy.ndarray]:
    scores = numpy.where(numpy.arange(2 * ROWS) < LENGTH, q.astype(float) @ k.astype(float).T * SCALE, -numpy.inf)
    weights = numpy.exp(scores - scores.max(1, keepdims=True))
    own = scores[ROWS:]
    first_turn = numpy.exp(own[:, :ROWS] - own[:, :ROWS].max(1, keepdims=True))
    return {
        "offs_m": numpy.arange(ROWS, 2 * ROWS),
        "k": k[ROWS:],
        "qk": own[:, ROWS:],
        "peak": own.max(1),
        "p": weights[ROWS:, ROWS:],
        "acc": first_turn @ v[:ROWS].astype(float),
        "first_keys": k[:ROWS],
        "Q": q,
        "O": weights @ v.astype(float) / weights.sum(1, keepdims=True),
    }


def prepare(folder: Path, inputs: numpy.ndarray) -> None:
    from _warpdbg import twins

    types = dict.fromkeys("QKVO", "*fp16") | {"length": "i32", "stride": "i32", "scale": "fp32", "ROWS": "constexpr", "WIDTH": "constexpr"}
    aligned = {(index,): [["tt.divisibility", 16]] for index in (0, 1, 2, 3, 5)}
    source = triton.compiler.ASTSource(attend, types, {"ROWS": ROWS, "WIDTH": WIDTH}, aligned)
    kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32))
    (folder / "kernel.ptx").write_text(kernel.asm["ptx"])
    (folder / "description.json").write_text(json.dumps(twins.describe_kernel(kernel)))
    (folder / "shared_bytes").write_text(str(kernel.metadata.shared))
    inputs.tofile(folder / "inputs")


def launch(mode: str, inputs: numpy.ndarray) -> None:
    import torch

    queries, keys = (torch.from_numpy(array).cuda() for array in inputs[:2])
    values = torch.from_numpy(inputs[2, : LENGTH if mode == "short" else None]).cuda()
    out = torch.zeros_like(queries)
    length, stride = 0 if mode == "empty" else LENGTH, WIDTH << (19 if mode == "stride" else 0)
    attend[(2,)](queries, keys, values, out, length, stride, SCALE, ROWS, WIDTH)  # launches
    print(out.sum().item())


if __name__ == "__main__":
    folder, mode = Path(sys.argv[1]), sys.argv[2]
    inputs = numpy.random.default_rng(0).standard_normal((3, 2 * ROWS, WIDTH)).astype(numpy.float16)
    numpy.savez_compressed(folder / "tiles.npz", **expected_tiles(*inputs))
    if mode == "prepare":
        prepare(folder, inputs)
    else:
        launch(mode, inputs)
