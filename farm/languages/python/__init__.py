"""Checks of a candidate's Python that run none of it."""
