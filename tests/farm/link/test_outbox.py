"""Whatever comes back, or fails on the way, no caller waits for ever."""

import json
from concurrent.futures import Future

import pytest
from records import outcome_of

from farm import FarmError, Record
from farm.link.base import Link
from farm.link.outbox import Outbox
from farm.submit.request import SerializedRequest

RECORD = outcome_of("a").record.model_dump(mode="json")
NEWER = {"dsl": "mojo", "verdict": "proved", "error_class": "new", "deep": {"proof": {}}}


class Answering(Link):
    """Each order's request is the record that it gets."""

    def send(self, actor, method, orders, *_):
        if any(order.id == "fatal" for order in orders):
            raise MemoryError
        (reply := Future()).set_result({order.id: order.request for order in orders})
        return reply

    def close(self):
        pass


def test_a_record_may_hold_names_that_this_version_does_not_know():
    record = Record.model_validate_json(json.dumps(RECORD | NEWER | {"a_new_field": 1}))
    assert (record.dsl, record.verdict, list(record.deep)) == ("mojo", "proved", ["proof"])


def test_a_fault_fails_the_futures_that_it_touches_and_later_ones_are_served():
    outbox = Outbox(Answering())

    def result(name, record):
        return outbox.add(SerializedRequest(name, "b", json.dumps(record), "{}")).result(timeout=30)

    with pytest.raises(FarmError, match="schema_version"):
        result("unreadable", RECORD | {"schema_version": 2})
    with pytest.raises(FarmError, match="MemoryError"):
        result("fatal", RECORD)
    assert result("a", RECORD).record_id == "a"
    outbox.close()
    with pytest.raises(FarmError, match="closed"):
        result("late", RECORD)
