# llama-8b-slice with NVFP4 weights and activations, which needs Blackwell.
device: cuda
regions: [nvfp4_gemm]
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
    format: nvfp4-pack-quantized
    ignore: [lm_head]
    config_groups:
      all:
        targets: [Linear]
        weights: {type: float, num_bits: 4, symmetric: true, strategy: tensor_group, group_size: 16}
        input_activations:
          {type: float, num_bits: 4, symmetric: true, strategy: tensor_group, group_size: 16, dynamic: local}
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
