import sys
from types import SimpleNamespace

import pytest
import torch

from serving import PACKAGE
from serving.engine.run_counter import RunCounter


@pytest.fixture
def calls(monkeypatch):
    monkeypatch.setitem(sys.modules, f"{PACKAGE}.calls", calls := SimpleNamespace(runs=0))
    return calls


def test_a_replay_counts_the_runs_that_its_graph_captured_and_no_others(calls, monkeypatch):
    class Graph:
        capture_begin = capture_end = replay = lambda self, pool=None: None

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    counter, graphs = RunCounter(), {runs: Graph() for runs in (0, 3)}
    for runs, graph in graphs.items():
        calls.runs += 5  # A warm-up.
        graph.capture_begin(pool=1)
        calls.runs += runs
        graph.capture_end()
    before = counter.totals()
    graphs[0].replay()
    assert counter.totals() == before
    graphs[3].replay()
    graphs[3].replay()
    calls.runs += 1
    assert counter.totals() - before == {PACKAGE: 7}


@pytest.mark.gpu
def test_it_counts_in_torchs_own_graphs(calls, monkeypatch):
    class Graph(torch.cuda.CUDAGraph):
        pass

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    counter, graph, total = RunCounter(), Graph(), torch.zeros(1, device="cuda")
    with torch.cuda.graph(graph):
        calls.runs += 1
        total += 1
    before = counter.totals()
    for _ in range(4):
        graph.replay()
    assert (counter.totals() - before)[PACKAGE] == total.item() == 4
