"""Users' files as source that travels by value."""
