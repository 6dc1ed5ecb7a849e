# moe-384-slice with short prompts and long outputs, for a region that only decodes.
# Its first layer is dense, which takes less memory and leaves attention more of the time.
device: cuda
regions: [mla_decode]
model:
  architectures: [DeepseekV3ForCausalLM]
  model_type: deepseek_v3
  hidden_size: 7168
  intermediate_size: 2304
  moe_intermediate_size: 256
  num_hidden_layers: 2
  first_k_dense_replace: 1
  moe_layer_freq: 1
  n_routed_experts: 384
  n_shared_experts: 1
  num_experts_per_tok: 8
  n_group: 1
  topk_group: 1
  topk_method: noaux_tc
  scoring_func: sigmoid
  norm_topk_prob: true
  routed_scaling_factor: 2.8
  num_attention_heads: 16
  num_key_value_heads: 16
  q_lora_rank: 1536
  kv_lora_rank: 512
  qk_nope_head_dim: 128
  qk_rope_head_dim: 64
  v_head_dim: 128
  hidden_act: silu
  vocab_size: 32000
  max_position_embeddings: 4096
  num_nextn_predict_layers: 0
  rms_norm_eps: 1.0e-6
engine:
  max_model_len: 512
  max_num_seqs: 512
  max_num_batched_tokens: 2048
  kv_cache_memory_bytes: 268435456
engine_gib: 10
engines_per_side: 3
prompt_tokens: 32
output_tokens: 64
runs: {1: 5, 128: 5, 512: 6}
