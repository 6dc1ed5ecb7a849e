"""One file a region."""
