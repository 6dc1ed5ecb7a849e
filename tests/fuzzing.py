"""Seeded inputs for the farm's own parsers, and a check of how their work grows."""

import gc
import time

from hypothesis import strategies as st

SMALL, GROWTH = 3000, 8  # Characters, and how many times as many the large input has.
NOISE_S = 0.05


def mixtures(pieces, most=40):
    return st.lists(st.sampled_from(pieces), min_size=1, max_size=most).map("".join)


def assert_linear(parse, start, motif, end=""):
    """By this thread's time on a core, which a busy machine does not stretch."""

    def seconds(size):
        text = start + motif * (size // len(motif)) + end
        gc.disable()
        try:
            began = time.thread_time()
            parse(text)
            return time.thread_time() - began
        finally:
            gc.enable()

    assert seconds(SMALL * GROWTH) < 3 * GROWTH * seconds(SMALL) + NOISE_S
