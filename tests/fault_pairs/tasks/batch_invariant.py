from dataclasses import replace

from farm.tasks.regions import rms_norm

REGION = replace(rms_norm.REGION, place=None, requires="batch-invariant")
