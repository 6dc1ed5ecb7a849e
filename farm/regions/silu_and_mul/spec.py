"""run(x: bf16[T, 2D]) -> bf16[T, D]"""

from farm.regions.silu_and_mul.reference import reference
from farm.tasks.info import Place
from farm.tasks.inputs import draws
from farm.tasks.operands import Operand
from farm.tasks.region import Region

REGION = Region(
    reference=reference,
    inputs={
        "x": Operand("bfloat16", "tokens, 2 * width"),
    },
    outputs=[Operand("bfloat16", "tokens, width")],
    arguments=lambda tokens, width: [draws.activations(tokens, 2 * width)],
    flops_per_input=3,
    width="intermediate_size",
    place=Place("vllm.model_executor.layers.activation:SiluAndMul", tensors=1),
)
