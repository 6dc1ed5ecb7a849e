"""From a caller's submission to a request."""
