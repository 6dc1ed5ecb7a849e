"""Where work runs. Actors place it, and hold no rules."""
