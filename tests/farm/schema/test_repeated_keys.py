import pytest

from farm import FarmError
from farm.schema.config_files import load_options
from farm.submit.manifest import read_manifest


@pytest.mark.parametrize(
    "text",
    ["limits: {memory_gib: 1}\nlimits: {processes: 9}", "ncu: no\nbudgets_s: {L1: 1, L1: 2}"],
)
def test_a_repeated_yaml_key_is_refused_with_its_line(tmp_path, text):
    (profile := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(FarmError, match=r"(?s)mine\.yaml.*is repeated.*line 2"):
        load_options(profile)


def test_a_key_may_override_one_that_was_merged_in(tmp_path):
    (profile := tmp_path / "mine.yaml").write_text("budgets_s: {<<: {L1: 1, L2: 7}, L1: 2}")
    assert load_options(profile).profile.budgets_s.items() >= {"L1": 2, "L2": 7}.items()


def test_a_repeated_key_fails_its_line_of_a_manifest(tmp_path):
    (manifest := tmp_path / "m.jsonl").write_text('{"candidate": "a.py", "candidate": "b.py"}')
    [failure] = read_manifest(manifest, None)
    assert failure.feedback == "m.jsonl, line 1: the key 'candidate' is repeated"
