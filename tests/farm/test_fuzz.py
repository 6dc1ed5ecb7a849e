from fuzz import fuzz


def test_no_manifest_or_reply_crashes_its_parser(tmp_path):
    outcomes = fuzz(tmp_path, 2000, seed=0)
    assert len(outcomes) == 4 and min(outcomes.values()) > 200, outcomes
