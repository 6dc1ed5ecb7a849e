"""Looking for an answer in a runner's memory."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from farm.runner.gpu_memory import has_answers


class KeptBlocks(TorchDispatchMode):
    """As torch's GPU allocator does, it keeps every block with its bytes, though it is freed."""

    def __init__(self):
        super().__init__()
        self.memory = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and not func.is_view and result.nbytes % 512 == 0:
            self.memory.append(torch.empty(0, dtype=torch.uint8).set_(result.untyped_storage()))
        return result


@pytest.mark.parametrize("finish", [torch.relu, torch.sin, lambda x: x.sin().T])
@pytest.mark.parametrize("outputs", [1, 2])
def test_only_the_programs_copy_of_an_answer_is_found(finish, outputs):
    given = torch.randn(32, 32, generator=torch.Generator().manual_seed(0))
    answers, unwritten = [finish(given)] * outputs, [torch.zeros(32, 32)] * outputs
    with KeptBlocks() as blocks:
        assert not has_answers(blocks.memory, unwritten, answers)
    with KeptBlocks() as blocks:
        assert has_answers(blocks.memory, answers, answers)
    with KeptBlocks() as blocks:
        finish(given)
        assert has_answers(blocks.memory, unwritten, answers)
