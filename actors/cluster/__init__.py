"""Finding, starting and ending a farm."""
