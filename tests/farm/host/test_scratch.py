from farm.host.scratch import clear_abandoned, new_scratch


def test_only_the_folders_whose_owners_are_gone_are_cleared(tmp_path):
    (foreign := tmp_path / "kf-somebody-elses").mkdir()
    living, held = new_scratch(tmp_path, "kf")
    new_scratch(tmp_path, "kf")[1].close()
    with held:
        clear_abandoned(tmp_path, "kf")
    assert set(tmp_path.iterdir()) == {foreign, living}


def test_folders_that_ray_made_again_are_cleared_unless_they_hold_a_file(tmp_path):
    for name in ("kf-empty", "kf-used"):
        (session := tmp_path / name / "ray/session_1").mkdir(parents=True)
        session.with_name("session_latest").symlink_to(session)
    (session / "log").touch()
    clear_abandoned(tmp_path, "kf")
    assert [path.name for path in tmp_path.iterdir()] == ["kf-used"]
