# Eight layers of Llama 3.1 8B's architecture, so that nine engines fit an 80 GB GPU.
device: cuda
regions:
  [rms_norm, fused_add_rms_norm, silu_and_mul, rotary_embedding, gated_mlp, paged_prefill_attention]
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
