"""Noting TileLang's launches without lowering them. A program's text stands for its build."""

import re
import zlib
from typing import Any

from farm.languages.launches import Launches, Seen
from farm.languages.made_up import MadeUp
from farm.patching.tilelang import CREATE_ADAPTER

_NUMBER = re.compile(r"(?<![\w.])\d[\d.]*(?:e[-+]?\d+)?")


def install(launches: Launches) -> None:
    def create(_: Any, function: Any, *__: Any) -> Any:
        text = function.script()
        outline = zlib.crc32(_NUMBER.sub("", text).encode())
        numbers = enumerate(_NUMBER.findall(text))
        arguments = {f"number {n}": int(digits) for n, digits in numbers if digits.isdigit()}

        def launch(*_: Any, **__: Any) -> MadeUp:
            launches.see(Seen(f"{function.attrs['global_symbol']} {outline:08x}", (), arguments))
            return MadeUp()

        adapter: Any = MadeUp()
        adapter.func = launch
        return adapter

    CREATE_ADAPTER.replace(create)
