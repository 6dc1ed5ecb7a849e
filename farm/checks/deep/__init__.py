"""Checks for faults that right outputs hide."""
