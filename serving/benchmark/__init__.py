"""L4, which starts engines, loads them and compares them."""
