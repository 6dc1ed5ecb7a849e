"""The package outside the checkout. Its dependencies, which are 8 GB, are the tests' own."""

import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import distributions, requires, version

from harness import ROOT, records_in, run

from farm.host.toolchain import NVCC_PACKAGE, NVCC_PARTS

UV = shutil.which("uv")


def install(requirement, environment):
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, environment], check=True)
    command = [UV, "pip", "install", "--quiet", "--no-deps", "--python", environment, requirement]
    subprocess.run(command, check=True, cwd=environment)
    [site] = environment.glob("lib/*/site-packages")
    borrowed = [path for path in sys.path if path.endswith("site-packages")]
    (site / "dependencies.pth").write_text("\n".join(borrowed))
    return site


def test_the_wheel_verifies_a_starter_candidate(tmp_path):
    subprocess.run([UV, "build", "--quiet", "--out-dir", tmp_path, ROOT], check=True)
    site = install(next(tmp_path.glob("*.whl")), tmp_path / "venv")

    def installed(program, *arguments):
        return run(
            tmp_path / "venv/bin" / program, *arguments, home=tmp_path / "home", cwd=tmp_path
        )

    assert installed("python", "-c", "import farm; print(farm.__file__)").stdout.startswith(
        str(site)
    )
    (tmp_path / "k.py").write_text(installed("farm", "regions", "rms_norm").stdout)
    done = installed("verify-kernel", "k.py", "--until", "L1", "--json")
    [record] = records_in(done.stdout)
    assert (done.returncode, record["verdict"], record["l1_pass"]) == (0, "passed", True)

    pages = ROOT / "farm/pages"
    for file in [*pages.glob("templates/*"), *pages.glob("static/*")]:
        assert (site / file.relative_to(ROOT)).is_file()
    [wheel] = distributions(name="kernel-farm", path=[str(site)])
    assert wheel.entry_points.select(group="mlflow.app").names == {"kernel-farm"}


def test_nvccs_parts_are_pinned_for_those_who_install_without_the_constraints():
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {f"{name}=={version(name)}" for name in NVCC_PARTS} <= set(needs)
    assert set(requires(NVCC_PACKAGE)) - set(NVCC_PARTS) == {"nvidia-cuda-runtime"}  # torch's.
