from farm.host.scratch import clear_abandoned, new_scratch


def test_only_the_folders_whose_owners_are_gone_are_cleared(tmp_path):
    (foreign := tmp_path / "kf-somebody-elses").mkdir()
    living, held = new_scratch(tmp_path, "kf")
    new_scratch(tmp_path, "kf")[1].close()
    with held:
        clear_abandoned(tmp_path, "kf")
    assert set(tmp_path.iterdir()) == {foreign, living}
