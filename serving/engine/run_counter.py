"""Counts how often an engine's worker runs the plugin's kernel, in CUDA graphs too."""

import sys
from typing import Any

from serving import PACKAGE


def _eager_runs() -> int:
    return calls.runs if (calls := sys.modules.get(f"{PACKAGE}.calls")) else 0


class RunCounter:
    """A replay runs no Python, so each graph remembers how many runs it captured."""

    def __init__(self, graph_class: Any) -> None:
        self._replayed = 0
        begin, end, replay = graph_class.capture_begin, graph_class.capture_end, graph_class.replay

        def capture_begin(graph: Any, *arguments: Any, **keywords: Any) -> None:
            graph.farm_runs = -_eager_runs()
            begin(graph, *arguments, **keywords)

        def capture_end(graph: Any) -> None:
            end(graph)
            graph.farm_runs += _eager_runs()

        def counted_replay(graph: Any) -> None:
            replay(graph)
            self._replayed += graph.farm_runs

        graph_class.capture_begin, graph_class.capture_end = capture_begin, capture_end
        graph_class.replay = counted_replay

    def total(self) -> int:
        return _eager_runs() + self._replayed
