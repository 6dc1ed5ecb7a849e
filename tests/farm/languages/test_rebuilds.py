"""Kernels built again from their PTX."""

import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from farm.languages.nvidia import delays, rebuilds
from farm.languages.triton.hooks import rebuilt

PTX = """
.version 8.8
.target sm_90a
.address_size 64
.visible .entry meet(.param .u64 unused) .maxntid 64, 1, 1
{
  .shared .align 8 .b64 stage;
  .reg .pred done;
  mbarrier.init.shared.b64 [stage], 64;
  bar.sync 0;
  bar.warp.sync -1;
  barrier.cta.sync.aligned 1, 64;
  mbarrier.arrive.shared.b64 _, [stage];
wait:
  mbarrier.try_wait.parity.shared.b64 done, [stage], 0;
  @!done bra wait;
  ret;
}
"""


def test_a_warp_sleeps_at_its_start_and_after_each_wait_for_other_warps():
    before, after = PTX.splitlines(), delays.with_delays(PTX).splitlines()
    assert all(map(str.startswith, after, before))
    sleepers = [line.split()[0] for line in after if "nanosleep" in line]
    waits = ["bar.sync", "barrier.cta.sync.aligned", "mbarrier.try_wait.parity.shared.b64"]
    assert sleepers == ["{", *waits]


@pytest.mark.parametrize("ptx", [PTX, PTX + "\0"])
@pytest.mark.parametrize("how", ["delayed", "unoptimised", "idle"])
def test_it_still_assembles(ptx, how):
    assert rebuilds.binary(ptx, "sm_90", how).startswith(b"\x7fELF")


@triton.jit
def fill(x_ptr):
    tl.store(x_ptr, 1.0)


def test_tritons_ptx_for_blackwell_is_built_by_tritons_own_assembler():
    source = ASTSource(fill, {"x_ptr": "*fp32"})
    kernel = triton.compile(source, GPUTarget("cuda", 103, 32))
    assert rebuilt(kernel, "sm_103", "delayed").startswith(b"\x7fELF")
