"""farm regions"""

import textwrap
from typing import Annotated

from typer import Argument

from farm.cli import display
from farm.cli.options import Address
from farm.regions import REGIONS
from farm.schema.errors import FarmError
from farm.tasks.region_folder import RegionFolder

_WIDTHS = "A width is any multiple of 64 up to 16384. Inputs are contiguous."
_RULES = """T is any token count from 1 up. Launch on the current stream.
Leave unchanged every input that the reference does.
The reference, in which wide(x) is x in float32:"""


def regions(
    name: Annotated[str | None, Argument(help="Print its contract and starter candidate.")] = None,
    address: Address = None,
) -> None:
    if name is None:
        rows = [(name, RegionFolder(name).contract.signature) for name in REGIONS]
        display.print_table(("region", "contract"), rows)
    elif name in REGIONS:
        folder = RegionFolder(name)
        signature, terms, reference = folder.contract
        indented = textwrap.indent(reference, "    ")
        comment = f"{signature}\n{terms or _WIDTHS}\n{_RULES}\n\n{indented}"
        print(*(f"# {line}".rstrip() for line in comment.splitlines()), "", sep="\n")
        print(folder.starter, end="")
    else:
        raise FarmError(f"unknown region {name!r}: choose from {', '.join(REGIONS)}")
