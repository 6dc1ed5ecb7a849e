"""The actors that do the work."""
