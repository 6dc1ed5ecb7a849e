"""Counts how often an engine's worker runs each plugin's kernel, in CUDA graphs too."""

import re
import sys
from collections import Counter
from typing import Any

from farm.patching.torch import GRAPH_CAPTURE_BEGIN, GRAPH_CAPTURE_END, GRAPH_REPLAY
from serving import PACKAGE


def _eager_runs() -> Counter[str]:
    plugins = (name for name in list(sys.modules) if re.fullmatch(rf"{PACKAGE}\w*\.calls", name))
    return Counter({name.partition(".")[0]: sys.modules[name].runs for name in plugins})


class RunCounter:
    """A replay runs no Python, so each graph remembers how many runs it captured."""

    def __init__(self) -> None:
        self._replayed: Counter[str] = Counter()
        begin, end, replay = GRAPH_CAPTURE_BEGIN.get(), GRAPH_CAPTURE_END.get(), GRAPH_REPLAY.get()

        def capture_begin(graph: Any, *arguments: Any, **keywords: Any) -> None:
            graph.farm_runs = _eager_runs()
            begin(graph, *arguments, **keywords)

        def capture_end(graph: Any) -> None:
            end(graph)
            graph.farm_runs = _eager_runs() - graph.farm_runs

        def counted_replay(graph: Any) -> None:
            replay(graph)
            self._replayed.update(graph.farm_runs)

        GRAPH_CAPTURE_BEGIN.replace(capture_begin)
        GRAPH_CAPTURE_END.replace(capture_end)
        GRAPH_REPLAY.replace(counted_replay)

    def totals(self) -> Counter[str]:
        """By the plugin's package."""
        return _eager_runs() + self._replayed
