"""Tells what can never go into MLflow, which is skipped, from an outage, which is waited out."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow.exceptions import MlflowException

from farm.schema.errors import FarmError

logger = logging.getLogger(__name__)


@contextmanager
def unless_refused(what: str) -> Iterator[None]:
    """Logs a refusal and goes on, so that one record cannot hold up all that follow it."""
    try:
        yield
    except Exception as error:
        if not _is_refusal(error):
            raise
        logger.exception("%s is left out of MLflow", what)


def _is_refusal(error: Exception) -> bool:
    if isinstance(error, MlflowException):
        return error.error_code == "INVALID_PARAMETER_VALUE"
    if isinstance(error, OSError):
        return error.errno == errno.ENAMETOOLONG
    return isinstance(error, ValueError | FarmError)
