"""FP4, packed INT4 and block scales, as inputs and as outputs."""

import ml_dtypes
import numpy as np
import pytest
import torch
from harness import outcome
from programs import task

from farm.tasks.packing import packed, unpacked

FORMATS = """
import torch
SIZES = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
def pairs(codes):
    return codes[:, ::2].byte() | codes[:, 1::2].byte() << 4
def fp4(x, between=[0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5]):
    codes = torch.bucketize(x.abs(), torch.tensor(between, device=x.device)) + 8 * (x < 0)
    return pairs(codes).view(torch.float4_e2m1fn_x2)
def values(x):
    x = x.view(torch.uint8).long()
    codes = torch.stack([x & 15, x >> 4], -1).flatten(1)
    return torch.tensor(SIZES, device=x.device)[codes & 7] * (1 - codes // 8 * 2)
def normed(x, block):
    return torch.nn.functional.rms_norm(x, (512,), eps=1e-5).float().view(len(x), -1, block)
def nvfp4(x):
    x = normed(x, 16)
    scale = (x.abs().amax(-1, True) / 6).to(torch.float8_e4m3fn)
    return fp4((x / scale.float().clamp(min=1e-9)).flatten(1)), scale
def mx(x, top):
    x = normed(x, 32)
    scale = 2 ** (x.abs().amax(-1, True).clamp(min=1e-9).log2().floor() - top)
    return (x / scale).flatten(1), scale.to(torch.float8_e8m0fnu)
def mxfp4(x):
    x, scale = mx(x, 2)
    return fp4(x), scale
def mxfp8(x):
    x, scale = mx(x, 8)
    return x.clamp(-448, 448).to(torch.float8_e4m3fn), scale
def int4(x):
    x = normed(x, 128)
    scale = x.abs().amax(-1, True).clamp(min=1e-9) / 7
    return pairs((x / scale).round().flatten(1).long() + 8)
"""
ROWS = "torch.randn(128, 512).bfloat16()"
UNROUNDED = "rms_norm(x,", "rms_norm(x.float(),"


def verify(bench, source, old="", new=""):
    assert old in source
    return bench.verify(f"{source.replace(old, new)}\nModelNew = Model", source, allow_library=True)


def quantising(name):
    declared = "PACKED_TENSORS = {'output 0': 'uint4'}" * (name == "int4")
    return FORMATS + task(f"{name}(x)", ROWS) + declared


@pytest.mark.parametrize(
    ("packing", "dtype"), [("fp4", ml_dtypes.float4_e2m1fn), ("int4", ml_dtypes.int4)]
)
def test_codes_are_those_of_another_library(packing, dtype):
    pairs = torch.arange(256).byte()
    codes = torch.stack([pairs & 15, pairs >> 4], -1).flatten().numpy()
    wanted = torch.from_numpy(codes.view(dtype).astype(np.float32))
    assert torch.equal(unpacked(pairs, packing), wanted)
    assert torch.equal(unpacked(packed(wanted * 1.05, packing), packing), wanted)


@pytest.mark.parametrize("name", ["nvfp4", "mxfp4", "mxfp8", "int4"])
def test_a_quantiser_that_rounds_less_on_its_way_passes(either, name):
    record = verify(either, quantising(name), *UNROUNDED)
    assert outcome(record) == "passed", record.feedback
    assert record.l2.max_deviation > 0 and record.l2.kl_by_family


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("nvfp4", "[0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5]", "SIZES[1:]"),
        ("nvfp4", "True) / 6", "True) / 6.3"),
        ("nvfp4", "codes[:, ::2].byte() | codes[:, 1::2]", "codes[:, 1::2].byte() | codes[:, ::2]"),
        ("mxfp4", "3.5, 5]", "3.5, 5.5]"),
        ("mxfp8", "floor()", "round()"),
        ("int4", ".round().flatten", ".trunc().flatten"),
    ],
    ids=["truncates", "scale", "nibbles", "late 6", "exponent", "int4"],
)
def test_a_wrong_quantiser_is_rejected(bench, name, old, new):
    record = verify(bench, quantising(name), old, new)
    assert outcome(record) == "rejected L2 numerical", record.feedback
    assert "unpacked, output" in record.feedback


def test_a_rare_code_that_is_lost_shows_in_the_distribution(bench):
    source = FORMATS + task("fp4(x * 52)", "torch.randn(128, 512)") + "INPUT_FAMILIES = []"
    record = verify(bench, source, "[0.25, 0.75,", "[0.75, 0.75,")
    assert outcome(record) == "rejected L2 distribution", record.feedback


@pytest.mark.parametrize("scales", ["float8_e4m3fn", "float8_e8m0fnu"])
def test_fp4_inputs_get_the_families_and_their_scales_stay_scales(either, scales):
    inputs = f"[fp4(torch.randn(8, 64) / 3), torch.rand(8, 4).to(torch.{scales})]"
    product = "(values(x[0]).view(8, 4, 16) * x[1].float()[..., None]).flatten(1).cumsum(1)"
    source = FORMATS + task(product, inputs)
    record = verify(either, source, "x[1].float()", "x[1].float().abs()")
    assert outcome(record) == "passed", record.feedback
    assert outcome(verify(either, source, "4, 6]", "4, 5]")) == "rejected L2 numerical"


def test_a_packing_that_names_no_tensor_of_integers_is_refused(bench):
    record = verify(bench, task("x + 1") + "PACKED_TENSORS = {'output 0': 'int4'}")
    assert (record.verdict, "packed tensors" in record.feedback) == ("invalid_task", True)
