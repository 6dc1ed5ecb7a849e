"""Helion: it generates its Triton out of sight of the farm's modes, and never autotunes."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from helion import exc
from torch.overrides import _pop_mode_temporarily
from torch.utils._python_dispatch import _disable_current_modes

from farm.languages import Mode, skipped
from farm.languages.helion import HELION
from farm.languages.helion.untuned import never_autotune
from farm.languages.launches import Launches
from farm.patching import Target
from farm.patching.helion import AVOIDS_GPU, BIND, CALL, GENERATE, OPEN_GPU, TO_FAKE, TRACE
from farm.schema.errors import Halt, rejection


def install(mode: Mode, arch: str, launches: Launches) -> None:
    never_autotune()
    if mode == "parse":
        CALL.replace(skipped.call)
    if mode != "cuda":
        _trace_without_gpu()
    # A runner's watch would take its fake tensors for the candidate's.
    for target in (BIND, GENERATE):
        _run_inside(_disable_current_modes, target)
    shipped_bind = BIND.get()

    def bind(kernel: Any, *args: Any) -> Any:
        launches.languages.add(HELION.name)
        if (backend := kernel.settings.backend) != "triton":
            fault = f"{kernel.name} asks for Helion's back end '{backend}'; the farm has 'triton'"
            raise rejection("compile", fault, "L1")
        return shipped_bind(kernel, *args)

    BIND.replace(bind)


def _trace_without_gpu() -> None:
    """Fake tensors can be on a GPU that is not there, so they need no pretence."""
    shipped_to_fake = TO_FAKE.get()

    def to_fake(*args: Any) -> Any:
        fake = shipped_to_fake(*args)
        fake.fake_device = torch.device("cuda", 0)
        return fake

    TO_FAKE.replace(to_fake)
    OPEN_GPU.replace(lambda device: None)
    AVOIDS_GPU.replace(True)
    for target in (TO_FAKE, TRACE, GENERATE):
        _run_inside(_no_function_modes, target)


@contextlib.contextmanager
def _no_function_modes() -> Iterator[None]:
    with contextlib.ExitStack() as popped:
        while torch._C._len_torch_function_stack():
            popped.enter_context(_pop_mode_temporarily())
        yield


def _run_inside(context: Callable[[], Any], target: Target) -> None:
    target.replace(context()(target.get()))


def classify(error: BaseException, text: str) -> Halt | None:
    blameless = skipped.may_have_sized_a_launch() or skipped.says_no_gpu(text)
    is_fault = isinstance(error, exc.BaseError) and not blameless
    return rejection("compile", text, "L1") if is_fault else None
