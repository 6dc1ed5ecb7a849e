"""Options that have more than one spelling, and those that change what is submitted."""

from harness import SOFTMAX, SOFTMAX_TASK, records_in, run

from farm.schema.config_files import load_options


def test_an_architecture_specific_target_names_its_gpu():
    assert [load_options("rl", arch=arch).arch for arch in ("sm_90a", "sm_103a")] == [
        "sm_90",
        "sm_103",
    ]


def test_precision_makes_another_task(home):
    def task_at(*option):
        arguments = SOFTMAX, "--task", SOFTMAX_TASK, "--until=L0", "--json", *option
        [record] = records_in(run("farm", "verify", *arguments, home=home).stdout)
        assert record["verdict"] == "passed"
        return record["task_sha256"]

    assert task_at() == task_at("--precision=fp32") != task_at("--precision=bf16")
