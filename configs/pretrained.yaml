# What a serving set-up with `weights` has, by its device, unless it says otherwise.
cuda:
  engine: {max_model_len: 512, max_num_seqs: 512, max_num_batched_tokens: 2048}
  engine_gib: 4
  engines_per_side: 3
  prompt_tokens: 32
  output_tokens: 64
  runs: {1: 5, 128: 5, 512: 6}
cpu:
  engine: {max_model_len: 128, max_num_seqs: 512, max_num_batched_tokens: 512, block_size: 32}
  engine_gib: 2
  engines_per_side: 2
  prompt_tokens: 1
  output_tokens: 2
  runs: {1: 5, 128: 5, 512: 5}
