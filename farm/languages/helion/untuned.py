"""Keeps Helion from autotuning, which takes minutes and varies. Plugins carry this file."""

from typing import Any

from helion.runtime.kernel import BoundKernel


def never_autotune(under: str = "") -> None:
    """Each kernel in a file under that folder takes its first configuration, or the default."""
    shipped = BoundKernel.autotune

    def autotune(bound: BoundKernel, *args: Any, **kwargs: Any) -> Any:
        if not bound.kernel.fn.__code__.co_filename.startswith(under):
            return shipped(bound, *args, **kwargs)
        config = next(iter(bound.configs), None) or bound.config_spec.default_config()
        bound.set_config(config)
        return config

    BoundKernel.autotune = autotune
