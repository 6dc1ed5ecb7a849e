"""farm regions"""

import ast
import textwrap
from pathlib import Path
from typing import Annotated

from typer import Argument

import farm
from farm.cli import display
from farm.cli.options import Address
from farm.schema.errors import FarmError
from farm.tasks import REGIONS

_PACKAGE = Path(farm.__file__).parent
_WIDTHS = "A width is any multiple of 64 up to 16384. Inputs are contiguous."
_RULES = """T is any token count from 1 up. Launch on the current stream.
Leave unchanged every input that the reference does.
The reference, in which wide(x) is x in float32:"""


def regions(
    name: Annotated[str | None, Argument(help="Print its contract and starter candidate.")] = None,
    address: Address = None,
) -> None:
    if name is None:
        display.print_table(("region", "contract"), [(n, _contract(n)[0]) for n in REGIONS])
    elif name in REGIONS:
        signature, terms, reference = _contract(name)
        comment = f"{signature}\n{terms}\n{_RULES}\n\n{textwrap.indent(reference, '    ')}"
        print(*(f"# {line}".rstrip() for line in comment.splitlines()), "", sep="\n")
        print((_PACKAGE / "starters" / f"{name}.py").read_text("utf-8"), end="")
    else:
        raise FarmError(f"unknown region {name!r}: choose from {', '.join(REGIONS)}")


def _contract(name: str) -> tuple[str, str, str]:
    """Read and not imported, which would load torch."""
    tree = ast.parse((_PACKAGE / "tasks/regions" / f"{name}.py").read_text("utf-8"))
    [reference] = (n for n in tree.body if isinstance(n, ast.FunctionDef) and n.name == "reference")
    signature, _, terms = (ast.get_docstring(tree) or "").partition("\n\n")
    return signature, terms or _WIDTHS, ast.unparse(reference)
