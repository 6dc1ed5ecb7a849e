"""One file a level, and the rules that they share."""
