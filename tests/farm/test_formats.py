import pytest
import torch

from farm.judge.comparison.deviation import tolerance
from farm.tasks.formats import format_of

DTYPES = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}


def test_every_float_of_torchs_has_a_format_and_nothing_else_is_one():
    for dtype in DTYPES:
        assert format_of(dtype).is_float == dtype.is_floating_point, dtype
        assert format_of(dtype).is_fp8 == ("float8" in str(dtype)), dtype
        assert format_of(dtype).is_narrow == (dtype.is_floating_point and dtype.itemsize < 4)


@pytest.mark.parametrize(
    ("dtype", "default", "from_fp8"),
    [
        (torch.float64, 1e-4, 1e-2),
        (torch.float32, 1e-4, 1e-2),
        (torch.float16, 1e-3, 1e-2),
        (torch.bfloat16, 1e-3, 1e-2),
        (torch.float8_e4m3fn, 1e-2, 1e-2),
        (torch.int8, 0, 0),
        (torch.bool, 0, 0),
    ],
)
def test_a_format_has_its_default_tolerance(dtype, default, from_fp8):
    assert (tolerance(dtype), tolerance(dtype, from_fp8=True)) == (default, from_fp8)
