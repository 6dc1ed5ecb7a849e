"""vLLM's front end, as a confined program. The kernel runs only in the worker that this starts."""

import asyncio
import math
import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import BaseModel

from farm.host import imports
from farm.patching.vllm import INSPECT_IN_SUBPROCESS
from farm.sandbox.channel import answer_requests
from serving.engine.messages import (
    Call,
    Generate,
    Generated,
    Returned,
    Score,
    Scored,
    Started,
    StartEngine,
    Trace,
    Traced,
)

with imports.gc_frozen():
    from vllm import AsyncEngineArgs, SamplingParams
    from vllm.sampling_params import RequestOutputKind
    from vllm.usage.usage_lib import UsageContext
    from vllm.utils.gc_utils import freeze_gc_heap
    from vllm.v1.engine.async_llm import AsyncLLM

# It imports all of vLLM again to keep CUDA out of a process that will fork, and this one spawns.
INSPECT_IN_SUBPROCESS.replace(lambda inspect: inspect())
_DECISIVE_BIAS = 1e6
_GREEDY = {"temperature": 0}


class FrontEnd:
    llm: Any

    async def handle(self, request: StartEngine | Generate | Trace | Score | Call) -> BaseModel:
        match request:
            case StartEngine():
                self.llm = AsyncLLM.from_engine_args(
                    AsyncEngineArgs(**request.arguments),
                    usage_context=UsageContext.OPENAI_API_SERVER,  # For `vllm serve`'s defaults.
                )
                freeze_gc_heap()  # As `vllm serve` does, or every few runs would have a pause.
                return Started(back_ends=(await self.llm.collective_rpc("back_ends"))[0])
            case Generate():
                return await self._generate(request)
            case Trace():
                await self.llm.collective_rpc("start_trace")
                await self._generate(request.load)
                return Traced(**(await self.llm.collective_rpc("stop_trace"))[0])
            case Score():
                return await self._take(request)
            case Call():
                ranks = await self.llm.collective_rpc(request.method, args=request.arguments)
                return Returned(value=ranks[0])

    def _stream(self, prompt: list[int], **sampling: Any) -> Any:
        parameters = SamplingParams(ignore_eos=True, detokenize=False, **_GREEDY | sampling)
        return self.llm.generate({"prompt_token_ids": prompt}, parameters, uuid.uuid4().hex)

    async def _request(self, prompt: list[int], load: Generate) -> tuple[int, float, float]:
        """Its tokens, and TTFT and TPOT as `vllm bench serve` defines them."""
        sent, first, tokens = time.perf_counter(), None, 0
        deltas = {"max_tokens": load.output_tokens, "output_kind": RequestOutputKind.DELTA}
        async for output in self._stream(prompt, **deltas, **load.sampling):
            first = first or time.perf_counter()
            tokens += len(output.outputs[0].token_ids)
        last = time.perf_counter()
        return tokens, (first or last) - sent, (last - (first or last)) / max(tokens - 1, 1)

    async def _generate(self, load: Generate) -> Generated:
        requests = (self._request(prompt, load) for prompt in load.prompts)
        tokens, ttft, tpot = zip(*await asyncio.gather(*requests), strict=True)
        return Generated(tokens=sum(tokens), ttft_s=list(ttft), tpot_s=list(tpot))

    async def _take(self, parity_prompts: Score) -> Scored:
        """Alone, a sequence gets the small CUDA graphs. In a crowd, it gets the timed steps."""
        scores: list[Any] = [
            await self._score(one, parity_prompts) for one in parity_prompts.sequences
        ]
        crowd = [
            self._request(prompt, parity_prompts.crowd) for prompt in parity_prompts.crowd.prompts
        ]
        again = [self._score(one, parity_prompts) for one in parity_prompts.sequences]
        middle = len(crowd) // 2
        replies = await asyncio.gather(*crowd[:middle], *again, *crowd[middle:])
        scores += replies[middle : middle + len(again)]
        return Scored(log_probabilities=[value for score in scores for value in score])

    async def _score(self, sequence: list[int], score: Score) -> list[float | None]:
        """Log-probabilities are of the raw logits, before the bias."""
        steps, bias = score.steps, {sequence[0]: _DECISIVE_BIAS}
        forced = {"max_tokens": steps, "logit_bias": bias, "logprobs": 0, **score.crowd.sampling}
        *_, last = [output async for output in self._stream(sequence, prompt_logprobs=0, **forced)]
        tokens = sequence[1:] + sequence[:1] * steps
        entries = [*last.prompt_logprobs[1:], *last.outputs[0].logprobs]
        found = [entry.get(token) for token, entry in zip(tokens, entries, strict=True)]
        return [one.logprob if one and math.isfinite(one.logprob) else None for one in found]


async def main() -> None:
    channel = os.dup(0)
    # The worker must not inherit the channel, whether it is spawned or forked.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.register_at_fork(after_in_child=lambda: os.dup2(0, channel))
    engine, loop = FrontEnd(), asyncio.get_running_loop()

    def handle(request: Any) -> BaseModel:
        return asyncio.run_coroutine_threadsafe(engine.handle(request), loop).result()

    await loop.run_in_executor(ThreadPoolExecutor(1), answer_requests, channel, handle)


if __name__ == "__main__":
    asyncio.run(main())
