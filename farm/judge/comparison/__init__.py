"""Comparing a candidate's outputs with the reference's."""
