from farm.scratch import new_scratch


def test_a_new_folder_clears_only_those_whose_owners_are_gone(tmp_path):
    (foreign := tmp_path / "kf-somebody-elses").mkdir()
    living, held = new_scratch(tmp_path, "kf")
    dead, dropped = new_scratch(tmp_path, "kf")
    dropped.close()
    new, also_held = new_scratch(tmp_path, "kf")
    with held, also_held:
        assert set(tmp_path.iterdir()) == {foreign, living, new}
    assert not dead.exists()
