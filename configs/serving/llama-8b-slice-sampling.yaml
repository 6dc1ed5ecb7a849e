# llama-8b-slice-decode with Llama 3's whole vocabulary, and requests that sample.
device: cuda
regions: [top_k_top_p_sampling]
model:
  architectures: [LlamaForCausalLM]
  model_type: llama
  hidden_size: 4096
  intermediate_size: 14336
  num_hidden_layers: 8
  num_attention_heads: 32
  num_key_value_heads: 8
  vocab_size: 128256
  max_position_embeddings: 4096
  rms_norm_eps: 1.0e-5
engine:
  max_model_len: 512
  max_num_seqs: 512
  max_num_batched_tokens: 2048
  kv_cache_memory_bytes: 2147483648
engine_gib: 13
engines_per_side: 3
prompt_tokens: 32
output_tokens: 64
sampling: {temperature: 0.8, top_k: 50, top_p: 0.9}
runs: {1: 5, 128: 5, 512: 6}
