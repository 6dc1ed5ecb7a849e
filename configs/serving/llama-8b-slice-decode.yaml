# llama-8b-slice with short prompts and long outputs, for a region that only decodes.
device: cuda
regions: [paged_decode_attention, decoder_layer]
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
  max_num_batched_tokens: 2048
  kv_cache_memory_bytes: 2147483648
engine_gib: 9
engines_per_side: 3
prompt_tokens: 32
output_tokens: 64
runs: {1: 5, 128: 5, 512: 6}
