# llama-8b-slice with 4-bit weights, in groups of 128.
device: cuda
regions: [w4a16_gemm]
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
  quantization_config:
    quant_method: compressed-tensors
    format: pack-quantized
    ignore: [lm_head]
    config_groups:
      all:
        targets: [Linear]
        weights: {type: int, num_bits: 4, symmetric: true, strategy: group, group_size: 128}
engine:
  max_model_len: 512
  max_num_seqs: 512
  kv_cache_memory_bytes: 1073741824
  max_num_batched_tokens: 2048
  compilation_config:
    cudagraph_capture_sizes: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048]
engine_gib: 9
engines_per_side: 3
prompt_tokens: 256
output_tokens: 8
runs: {1: 5, 128: 5, 512: 6}
