"""Launch plans: what a program's host code does at one shape, as data."""
