"""The options that change which kernels are right, or what they are timed against.

Results under different rules are never compared: each set of rules has its own champions.
"""

import json
from collections.abc import Mapping

import polars as pl

_DEFAULTS = {"allow_library": False, "allow_tf32": False, "baseline": "default", "precision": None}
RULE_TYPES = {
    name: pl.Boolean if default is False else pl.String for name, default in _DEFAULTS.items()
}


def rules_of(options: Mapping[str, object]) -> str | None:
    """Those that are not at their defaults, as on the command line: `--allow-tf32`. Or None."""
    flags = [
        f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}"
        for name, default in _DEFAULTS.items()
        if (value := options.get(name)) not in (None, default)
    ]
    return " ".join(flags) or None


def rules_column(options: pl.Series) -> pl.Series:
    """`rules_of` for each struct of options. A journal has only a few distinct ones."""
    texts = options.struct.json_encode()
    rules = {text: rules_of(json.loads(text) or {}) for text in texts.drop_nulls().unique()}
    return texts.replace_strict(rules, default=None, return_dtype=pl.String).cast(pl.String)
