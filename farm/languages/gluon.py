"""Gluon. Triton compiles and launches it, so Triton's hooks see it."""

from farm.languages.base import Language

GLUON = Language(
    name="gluon",
    detect=lambda scan: scan.imports("triton.experimental.gluon"),
    package="triton",
    has_ptx=True,
)
