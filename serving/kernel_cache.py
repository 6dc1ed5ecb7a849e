"""The kernels that FlashInfer and DeepGEMM download or build on first use, kept for engines.

An engine has no network and an empty home. `farm prefetch` fills the cache, and engines only read
it, so that no candidate can change what another engine runs.
"""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path

from farm.host.hardware import Hardware
from farm.host.home import kernel_caches
from farm.sandbox.spec import SandboxSpec
from farm.schema.errors import FarmError, incomplete

IS_LENT = "FARM_KERNELS_ARE_CACHED"  # In an engine's environment.
_CUBINS = "cubins"
# Locks, and the sources that FlashInfer writes again in every process.
_NOT_LENT = shutil.ignore_patterns("*.lock", "*.log", "generated")


def folder_for(device: Hardware) -> Path:
    """Each stack and architecture has its own."""
    versions = [f"{name}-{_version(name)}" for name in ("vllm", "flashinfer-python")]
    return kernel_caches() / "-".join([*versions, device.arch or device.device])


def lacks_downloads(device: Hardware) -> bool:
    """Blackwell's default back ends are binaries on NVIDIA's server, or in flashinfer-cubin."""
    needs = device.arch in ("sm_100", "sm_103") and _version("flashinfer-python")
    has = _version("flashinfer-cubin") or (folder_for(device) / _CUBINS).is_dir()
    return bool(needs and not has)


def require(device: Hardware) -> None:
    if lacks_downloads(device):
        raise incomplete(
            f"vLLM's kernels for {device.arch} are not in {kernel_caches()}, and an engine has no "
            "network: run `farm prefetch` on that node"
        )


def download(device: Hardware) -> None:
    """A download that is cut short goes on from where it was, and no engine sees it."""
    (draft := folder_for(device) / f"{_CUBINS}.partial").mkdir(parents=True, exist_ok=True)
    code = "from flashinfer.artifacts import download_artifacts; download_artifacts()"
    environment = os.environ | {"FLASHINFER_CUBIN_DIR": str(draft)}
    if subprocess.run([sys.executable, "-P", "-c", code], env=environment).returncode:
        raise FarmError("FlashInfer could not download its kernels: it says why above")
    draft.rename(draft.with_name(_CUBINS))


def filling(spec: SandboxSpec, device: Hardware) -> SandboxSpec:
    """For an engine of vLLM alone, whose builds stay in the cache."""
    (cache := folder_for(device)).mkdir(parents=True, exist_ok=True)
    return replace(spec, writable=[cache], environment=spec.environment | _pointing_at(cache))


def lent(spec: SandboxSpec, device: Hardware) -> SandboxSpec:
    """The libraries write beside their kernels, so the engine gets its own folders of links."""
    if not (cache := folder_for(device)).is_dir():
        return spec
    own = spec.scratch / "kernels"
    shutil.copytree(cache, own, symlinks=True, ignore=_NOT_LENT, copy_function=os.symlink)
    environment = spec.environment | _pointing_at(own) | {IS_LENT: "1"}
    return replace(spec, readable=[*spec.readable, cache], environment=environment)


def _pointing_at(folder: Path) -> dict[str, str]:
    places = {"FLASHINFER_WORKSPACE_BASE": str(folder), "DG_JIT_CACHE_DIR": f"{folder}/deep_gemm"}
    if (folder / _CUBINS).is_dir():
        # Or vLLM would look for NVIDIA's server, and choose other back ends for want of it.
        places |= {"FLASHINFER_CUBIN_DIR": str(folder / _CUBINS), "VLLM_HAS_FLASHINFER_CUBIN": "1"}
    return places


def _version(package: str) -> str | None:
    return next((found.version for found in distributions(name=package)), None)
