"""A caller's link to a farm."""
