"""Errors as they were before Ray wrapped them."""

from ray.exceptions import RayTaskError

from farm.schema.errors import shorten


def cause_of(error: BaseException) -> BaseException:
    return cause_of(error.cause) if isinstance(error, RayTaskError) else error


def describe(error: BaseException) -> str:
    cause = cause_of(error)
    return shorten(f"{type(cause).__name__}: {cause}")
