"""Who is next: the highest priority, and within it each driver in turn."""

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from farm.schema.config import PRIORITIES, Priority

Need = TypeVar("Need", bound=Hashable)
Item = TypeVar("Item")


class FairQueue(Generic[Need, Item]):
    """An item whose need cannot be met holds up no other."""

    def __init__(self) -> None:
        self._lanes: dict[Priority, OrderedDict[tuple[str, Need], deque[Item]]] = {
            priority: OrderedDict() for priority in reversed(PRIORITIES)
        }

    def put(self, item: Item, priority: Priority, driver: str, need: Need) -> None:
        self._lanes[priority].setdefault((driver, need), deque()).append(item)

    def take(self, can_meet: Callable[[Need], bool]) -> Item | None:
        for lanes in self._lanes.values():
            if key := next((key for key in lanes if can_meet(key[1])), None):
                lane = lanes.pop(key)
                item = lane.popleft()
                if lane:
                    lanes[key] = lane
                return item
        return None

    def needs(self) -> set[Need]:
        return {need for lanes in self._lanes.values() for _, need in lanes}
