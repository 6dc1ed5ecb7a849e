"""vLLM's own code for a model that it would otherwise take from Transformers."""

from . import targets

_LLAMA = "vllm.model_executor.models.llama:LlamaForCausalLM"


def prefer_vllms_own() -> None:
    """Transformers' code adds a residual and rotates a head itself, with no layer to hook."""
    targets.find(_LLAMA)
    targets.find("vllm:ModelRegistry").register_model("LlamaForCausalLM", _LLAMA)
