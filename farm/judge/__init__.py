"""The trusted side of a check: the reference, the comparison, and the runners that it drives."""
