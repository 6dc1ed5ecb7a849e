import pytest
from harness import EXAMPLES, edited, outcome

REGION = EXAMPLES / "tasks/gelu_and_mul.py"


def test_a_region_in_one_file_is_checked_at_every_shape(bench):
    source = (EXAMPLES / "good/gelu_and_mul.py").read_text()
    record = bench.verify(source + "supports = lambda x: len(x) < 100\n", REGION)
    assert (outcome(record), record.target_region) == ("passed", "gelu_and_mul"), record.feedback
    assert {"1x16384", "3x7168", "16x576"} < set(record.l2.shapes)
    assert "minus 10" not in record.l2.deviation_by_family
    assert (
        outcome(bench.verify(EXAMPLES / "good/silu_and_mul.py", REGION)) == "rejected L2 numerical"
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"minus 10"', '"minus 9"', "unknown without_families ['minus 9']"),
        ("REGION = Region", "REGION = dict", "not a farm.Region"),
        ("import torch\n", "import torch, shared\n", "this one imports shared.py"),
    ],
)
def test_a_bad_region_is_an_invalid_task_that_names_the_cause(bench, tmp_path, old, new, cause):
    (tmp_path / "shared.py").touch()
    (tmp_path / "mine.py").write_text(edited(REGION, old, new))
    record = bench.verify("def run(x):\n    return x\n", tmp_path / "mine.py")
    assert record.verdict == "invalid_task"
    assert cause in record.feedback
