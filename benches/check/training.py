"""training.py small|large [anomaly]: trains a transformer, and prints the time of a steady step.

The small one waits for Python, and the large one keeps the GPU busy.
"""

import sys
import time

import torch

# Layers, width, sequences in a batch, and their length.
SIZES = {"small": (2, 128, 8, 64), "large": (12, 1024, 16, 1024)}
WARM_STEPS, TIMED_STEPS, WORDS = 10, 30, 8192


def main() -> None:
    depth, width, batch, length = SIZES[sys.argv[1]]
    torch.autograd.set_detect_anomaly("anomaly" in sys.argv)
    with torch.device("cuda"):
        layers = [torch.nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True) for _ in range(depth)]
        model = torch.nn.Sequential(torch.nn.Embedding(WORDS, width), *layers, torch.nn.Linear(width, WORDS))
        words = torch.randint(WORDS, (batch, length))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    def train(steps: int) -> float:
        started = time.perf_counter()
        for _ in range(steps):
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(words).flatten(0, 1), words.flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()
        return (time.perf_counter() - started) / steps

    train(WARM_STEPS)
    print("Seconds in a step:", train(TIMED_STEPS))


main()
