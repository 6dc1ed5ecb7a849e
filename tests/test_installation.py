"""The package outside the checkout. Its dependencies, which are 8 GB, are the tests' own."""

import shutil
import subprocess
import sys

from harness import ROOT, records_in, run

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
