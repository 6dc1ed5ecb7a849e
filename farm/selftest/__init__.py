"""`farm selftest`: what only a GPU can show of the farm, checked on the user's own."""
