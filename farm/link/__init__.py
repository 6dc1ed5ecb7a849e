"""A caller's link to a farm. It imports neither `actors` nor `serving`, names that callers use."""
