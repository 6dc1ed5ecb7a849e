"""The sizes beyond a region's fixed ones at which L2 tests a candidate."""
