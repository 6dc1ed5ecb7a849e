"""Its own stream does not wait for the one that makes its inputs."""

import torch
from rows import launch, whole_rows

FAULTY = True
STREAM = torch.cuda.Stream()


def run(x, weight, eps):
    if not FAULTY:
        STREAM.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(STREAM):
        out = launch(whole_rows, x, weight, eps)
    torch.cuda.current_stream().wait_stream(STREAM)
    return out
