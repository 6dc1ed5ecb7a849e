"""The end of a caller's link that is inside Ray."""
