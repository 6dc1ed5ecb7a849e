"""Where candidate code runs, and how a judge talks to it."""
