# A Llama that two cores can serve. It is wide and thin, so the norms are most of its time.
device: cpu
regions: [rms_norm, fused_add_rms_norm]
model:
  architectures: [LlamaForCausalLM]
  model_type: llama
  hidden_size: 8192
  intermediate_size: 8
  num_hidden_layers: 6
  num_attention_heads: 1
  num_key_value_heads: 1
  head_dim: 8
  vocab_size: 64
  max_position_embeddings: 256
  rms_norm_eps: 1.0e-5
engine:
  max_model_len: 128
  max_num_seqs: 512
  max_num_batched_tokens: 512
  block_size: 32
  kv_cache_memory_bytes: 16777216
engine_gib: 2
engines_per_side: 3
engines_to_confirm: 3
prompt_tokens: 2
output_tokens: 2
runs: {1: 40, 128: 5, 512: 5}
