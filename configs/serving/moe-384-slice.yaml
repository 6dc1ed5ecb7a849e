# Two layers after Kimi K2 and DeepSeek-V3, as one of eight GPUs holds them: 384 experts, and MLA.
device: cuda
regions: [fused_moe, moe_dispatch_384expert]
model:
  architectures: [DeepseekV3ForCausalLM]
  model_type: deepseek_v3
  hidden_size: 7168
  intermediate_size: 2304
  moe_intermediate_size: 256
  num_hidden_layers: 2
  first_k_dense_replace: 0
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
# With half this step the host sets the pace. Long prompts outlast the sending of the requests.
engine:
  max_model_len: 2048
  max_num_seqs: 512
  block_size: 64
  kv_cache_memory_bytes: 536870912
  max_num_batched_tokens: 16384
  compilation_config:
    cudagraph_capture_sizes: [1, 4, 32, 128, 512, 2048, 4096, 8192, 12288, 16384]
engine_gib: 19
engines_per_side: 3
engines_to_confirm: 3  # Six fit an H200 at once, and eight do not.
prompt_tokens: 2000
output_tokens: 2
runs: {1: 5, 128: 5, 512: 8}
