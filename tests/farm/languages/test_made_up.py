from types import ModuleType

import pytest

from farm.languages import skipped
from farm.languages.made_up import MadeUp


def test_host_code_can_go_on_with_a_made_up_value():
    value = MadeUp().plan(3, tile=4)[0]
    value[1] = 2
    value += 1
    with value.scope() as inner:
        assert int(-(2 * inner // 3)) == 1
    assert (list(range(value)), list(value), float(value)) == ([0], [], 1.0)
    assert not hasattr(value, "__torch_function__")


def test_a_skipped_extension_has_only_the_built_ones_functions(monkeypatch):
    monkeypatch.setattr(skipped, "_used", set())
    built = ModuleType("built")
    built.blocks = pytest.fail
    extension = skipped.extension(built)
    assert "blocks" in dir(extension)
    assert not hasattr(extension, "threads")
    assert not skipped.may_have_sized_a_launch()
    assert int(extension.blocks(4096)) == 1
    assert skipped.may_have_sized_a_launch()
