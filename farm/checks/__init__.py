"""The levels and the deep checks. `registry` lists them."""
