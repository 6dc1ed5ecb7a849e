"""A test of a tensor in an `if` waits for the device."""

from rows import launch, whole_rows

FAULTY = True


def run(x, weight, eps):
    if FAULTY and not weight.any():
        return x * 0
    return launch(whole_rows, x, weight, eps)
