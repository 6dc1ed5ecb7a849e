# llama-8b-slice with FP8 weights, whose activations are quantised token by token.
device: cuda
regions: [fp8_quant, fp8_gemm]
model:
  architectures: [LlamaForCausalLM]
  model_type: llama
  hidden_size: 4096
  intermediate_size: 14336
  num_hidden_layers: 8
  num_attention_heads: 32
  num_key_value_heads: 8
  vocab_size: 32000
  max_position_embeddings: 4096
  rms_norm_eps: 1.0e-5
engine:
  quantization: fp8_per_channel
  max_model_len: 512
  max_num_seqs: 512
  kv_cache_memory_bytes: 2147483648
  max_num_batched_tokens: 4096
  compilation_config:
    cudagraph_capture_sizes: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096]
engine_gib: 9
engines_per_side: 3
prompt_tokens: 384
output_tokens: 8
runs: {1: 5, 128: 5, 512: 6}
