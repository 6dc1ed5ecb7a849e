"""The driver's functions that runners replace in NVIDIA's Python bindings."""

# Now, and not by name: a candidate's own module may later take the name `cuda`.
from cuda.bindings import driver

from farm.patching import Target

INIT = Target(driver, "cuInit")
# The kernel's name is their last argument.
LOOKUPS = (Target(driver, "cuModuleGetFunction"), Target(driver, "cuLibraryGetKernel"))
LOADS = (
    Target(driver, "cuModuleLoad"),
    Target(driver, "cuModuleLoadData"),
    Target(driver, "cuModuleLoadDataEx"),
    Target(driver, "cuLibraryLoadData"),
)
