"""The C++ ops with which vLLM's CPU runner prepares and samples a step, in torch.

They cover what L4 asks of an engine: greedy decoding with a logit bias, and no draft tokens.
`rows` gives each request's row in the engine's state, and `starts` its first token in the step.
"""

from typing import Any

import torch
from torch import Tensor


def requests_of_tokens(starts: Tensor) -> Tensor:
    return torch.repeat_interleave(starts.diff().long())


def _places(rows: Tensor, starts: Tensor, computed: Tensor) -> tuple[Tensor, Tensor]:
    """Each token's row, and its position in its request."""
    requests = requests_of_tokens(starts[: len(rows) + 1])
    return rows[requests], computed[rows[requests]] + torch.arange(len(requests)) - starts[requests]


def prepare_prefill_inputs(
    input_ids: Tensor,
    next_for_a_drafter: Tensor,
    rows: Tensor,
    starts: Tensor,
    all_tokens: Tensor,
    prompt_lengths: Tensor,
    computed: Tensor,
) -> None:
    tokens = all_tokens[_places(rows, starts, computed)]
    input_ids[: len(tokens)] = tokens


def prepare_pos_seq_lens(
    rows: Tensor, starts: Tensor, computed: Tensor, positions: Tensor, lengths: Tensor
) -> None:
    _, places = _places(rows, starts, computed)
    positions[: len(places)] = places
    lengths.zero_()[: len(rows)] = computed[rows] + starts.diff()[: len(rows)]


def combine_sampled_and_draft_tokens(
    input_ids: Tensor,
    rows: Tensor,
    last_sampled: Tensor,
    starts: Tensor,
    lengths: Tensor,
    prompt_lengths: Tensor,
    *of_drafts: Any,
) -> Tensor:
    """Returns the tokens that need logits."""
    last, decoding = starts[1 : len(rows) + 1].long() - 1, lengths > prompt_lengths[rows]
    input_ids[last[decoding]] = last_sampled[rows[decoding], 0].to(input_ids.dtype)
    return last


def gather_block_table(table: Tensor, output: Tensor, rows: Tensor, *_: Any) -> None:
    output[: len(rows)] = table[rows]


def compute_slot_mapping(
    table: Tensor,
    slots: Tensor,
    rows: Tensor,
    starts: Tensor,
    positions: Tensor,
    block_size: int,
    enabled: bool,
    padding: int,
) -> None:
    slots.fill_(padding)
    if enabled:
        requests = requests_of_tokens(starts[: len(rows) + 1])
        positions = positions[: len(requests)]
        blocks = table[rows[requests], positions // block_size]
        slots[: len(requests)] = blocks * block_size + positions % block_size


def apply_logit_bias(
    logits: Tensor,
    rows: Tensor,
    positions: Tensor,
    allowed_counts: Tensor,
    allowed: Tensor,
    counts: Tensor,
    tokens: Tensor,
    biases: Tensor,
    *of_stop_tokens: Any,
) -> None:
    for number in counts[rows].nonzero()[:, 0].tolist():
        own = rows[number], slice(counts[rows[number]])
        logits[number, tokens[own]] += biases[own]


def gumbel_sample(logits: Tensor, *of_temperature: Any) -> Tensor:
    return logits.argmax(-1)


def get_prompt_logprobs_token_ids(
    count: int, starts: Tensor, rows: Tensor, computed: Tensor, all_tokens: Tensor
) -> Tensor:
    own_rows, positions = _places(rows, starts, computed)
    return all_tokens[own_rows, (positions + 1).clamp_max(all_tokens.shape[1] - 1)].long()


def post_update(
    rows: Tensor,
    computed: Tensor,
    last_sampled: Tensor,
    counts_for_penalties: Tensor | None,
    sampled: Tensor,
    sampled_counts: Tensor,
    rejected_counts: Tensor,
    starts: Tensor,
    all_tokens: Tensor,
    lengths: Tensor,
) -> None:
    computed[rows] += starts.diff()[: len(rows)]
    grown, tokens = rows[sampled_counts > 0], sampled[sampled_counts > 0, 0]
    last_sampled[grown, 0] = tokens
    all_tokens[grown, lengths[grown]] = tokens.to(all_tokens.dtype)
    lengths[grown] += 1
