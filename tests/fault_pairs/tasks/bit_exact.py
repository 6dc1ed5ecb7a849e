from dataclasses import replace

from farm.regions.rms_norm import spec as rms_norm

REGION = replace(rms_norm.REGION, place=None, requires="bit-exact")
