"""The standard library's names that runners replace."""

from farm.patching import Target

LOAD_MODULE = Target("importlib._bootstrap", "_load_unlocked")
DLOPEN = Target("ctypes", "_dlopen")
LIBRARY_SYMBOL = Target("ctypes", "CDLL.__getitem__")
START_THREAD = Target("_thread", "start_new_thread")
THREADING_START_THREAD = Target("threading", "_start_new_thread")  # Its own copy of that.
