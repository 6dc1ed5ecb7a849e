"""run(x: bf16[T, H]) -> (float8_e4m3fn[T, H], float32[T, 1])"""

from farm.regions.fp8_quant.reference import reference
from farm.tasks.info import Place
from farm.tasks.inputs import draws
from farm.tasks.operands import Operand
from farm.tasks.region import Region

REGION = Region(
    reference=reference,
    inputs={
        "x": Operand("bfloat16", "tokens, width"),
    },
    outputs=[Operand("float8_e4m3fn", "tokens, width"), Operand("float32", "tokens, 1")],
    arguments=lambda tokens, width: [draws.activations(tokens, width)],
    flops_per_input=4,
    width="hidden_size",
    place=Place(
        "vllm.model_executor.layers.quantization.input_quant_fp8:QuantFP8",
        tensors=1,
        conditions={"static": False, "use_per_token_if_dynamic": True, "num_token_padding": None},
    ),
    fp8_families=True,
)
