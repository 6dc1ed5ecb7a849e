"""The static check, in the runner that caught the launches."""

import time

from farm.ptx.block import Fault, Launch
from farm.ptx.walk import warnings_for
from farm.runner.protocol import Analysed
from farm.schema.errors import shorten
from farm.schema.results import MAX_WARNINGS
from farm.sources.source import MAIN


class Analyst:
    def __init__(self) -> None:
        self._seen: set[Launch] = set()

    def analyse(self, launches: list[Launch], seconds: float) -> Analysed:
        new = [launch for launch in dict.fromkeys(launches) if launch not in self._seen]
        self._seen.update(new)
        reply, warnings, end = Analysed(), [], time.process_time() + seconds
        try:
            for launch in new:
                if reply.launches and time.process_time() > end:
                    warnings.append(f"it had time for {reply.launches} of {len(new)} launches")
                    break
                reply.launches += 1
                warnings += warnings_for(launch)
        except Fault as fault:
            reply.finding = _shown(str(fault))
        reply.warnings = list(map(_shown, dict.fromkeys(warnings)))[:MAX_WARNINGS]
        return reply


def _shown(text: str) -> str:
    return shorten(text.replace(f"{MAIN}, ", ""))
