"""The `worker_extension_cls` of a capture's engine. It sees each load in one of four ways."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from vllm.ir.op import IrOp, enable_torch_wrap
from vllm.model_executor.layers.attention import Attention

from farm.patching.vllm import CUSTOM_OP_FORWARD
from farm.tasks.formats import format_of
from farm.tasks.tensors import same_bits, tensors_in
from serving.capture import timing
from serving.capture.likeness import summary_of
from serving.capture.program import Captured, Observed, Program, Uncapturable, generalised, is_named
from serving.capture.tracing import Trace, sources_in
from serving.engine.worker import Tracer
from serving.plugin import modules, paged
from serving.plugin.targets import TargetChanged

MAX_ERROR = 0.02  # Of the RMS of an output. L2 and parity are the fine checks.
_BETWEEN = "this is its work between its submodules. `--module` captures a module whole"
paged.watch()


@contextmanager
def natively() -> Iterator[None]:
    """vLLM's small layers in torch's own ops, as it gives them to torch.compile."""
    shipped = CUSTOM_OP_FORWARD.get()

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        run = shipped if self._enforce_enable else type(self).forward_native
        return run(self, *args, **kwargs)

    with ExitStack() as stack:
        stack.enter_context(CUSTOM_OP_FORWARD.replaced(forward))
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(enable_torch_wrap(False))
        for op in IrOp.registry.values():
            stack.enter_context(op.set_priority(["native"]))
        yield


class Observation:
    """A unit is a module that a pattern names, or else one that calls no other module."""

    def __init__(self, model: torch.nn.Module, patterns: list[str]) -> None:
        self._modules = {path: module for path, module in model.named_modules() if path}
        self._patterns = patterns
        self._see: Callable[..., Any] = self._survey
        self._callers: list[str] = []
        self._units: set[str] = set()
        self._reasons: dict[str, str] = {}
        self._traces: dict[str, list[Program]] = defaultdict(list)
        self._trace: Trace | None = None
        self._captured: dict[str, Captured] = {}  # By each of its paths.
        self._sampled: Counter[str] = Counter()  # At so many tokens.
        self._native = ExitStack()
        for path, module in self._modules.items():
            modules.replace_forward(module, partial(self._forward, path))
            if hasattr(module, "cpu_linear"):  # It holds a float32 copy of the weight.
                module.cpu_linear = partial(self._cpu_linear, module.cpu_linear)

    def trace(self) -> None:
        self._units -= self._reasons.keys()
        self._see = self._record
        self._native.enter_context(natively())

    def sample(self) -> None:
        alike: dict[str, Captured] = {}
        for path in (path for path in self._modules if path in self._units - self._reasons.keys()):
            with self._noting(path):
                program, kind = generalised(self._traces[path]), type(self._modules[path]).__name__
                new = Captured(program=program, kind=kind, paths=[])
                self._captured[path] = alike.setdefault(program.model_dump_json(), new)
                self._captured[path].paths.append(path)
        self._see = self._compare

    def time(self, device: torch.device) -> None:
        self._native.close()
        self._see, self._profile = self._count, timing.ModuleProfile(device)

    def end(self, device: torch.device) -> Observed:
        seconds = self._profile.stop()
        captured = [one for path, one in self._captured.items() if path == one.paths[0]]
        for one in captured:
            reason = self._reasons.get(self._sample_of(one))
            if reason or not (one.summaries and one.calls):
                self._reasons |= dict.fromkeys(one.paths, reason or "it did not run under the load")
        captured = [one for one in captured if one.paths[0] not in self._reasons]
        dtypes = {tensor.dtype for one in captured for tensor in one.program.inputs}
        dtypes = {"bfloat16"} | dtypes & {"float8_e4m3fn"}
        return Observed(
            captured=captured,
            reasons=self._reasons,
            seconds=seconds,
            peak_flops={name: timing.peak_flops(device, getattr(torch, name)) for name in dtypes},
            peak_bytes=timing.peak_bytes(device),
        )

    def _forward(self, path: str, shipped: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        call = partial(shipped, *args, **kwargs)
        if self._trace and isinstance(module, Attention):
            return self._attention(module, args, kwargs, call)
        if self._callers and self._is_named(self._callers[-1]):
            return call()
        self._callers.append(path)
        try:
            return self._see(path, args, kwargs, call)
        finally:
            self._callers.pop()

    def _is_named(self, path: str) -> bool:
        return any(is_named(path, pattern) for pattern in self._patterns)

    def _survey(self, path: str, args: Any, kwargs: Any, call: Callable[[], Any]) -> Any:
        self._units.add(path)
        self._reasons |= dict.fromkeys(self._callers[:-1], _BETWEEN)
        return call()

    def _record(self, path: str, args: Any, kwargs: Any, call: Callable[[], Any]) -> Any:
        if path not in self._units or path in self._reasons:
            return call()
        with (trace := Trace(module := self._modules[path], args, kwargs)):
            self._trace = trace
            is_attention = isinstance(module, Attention)
            result = self._attention(module, args, kwargs, call) if is_attention else call()
            self._trace = None
        with self._noting(path):
            self._traces[path].append(trace.program(result))
        return result

    def _cpu_linear(self, shipped: Any, *args: Any) -> Any:
        call = partial(shipped, *args)
        return self._trace.as_one_op("linear", list(args), call) if self._trace else call()

    def _attention(self, layer: Any, args: Any, kwargs: Any, call: Callable[[], Any]) -> Any:
        assert self._trace
        step = None
        if (name := layer.layer_name) in paged.scales and len(args) == 3 and not kwargs:
            with self._trace.paused(), suppress(TargetChanged):
                step = paged.step_of(name, len(args[0]))
        if not step:
            self._trace.refuse("its attention is not plain and causal, over its own bfloat16 cache")
            return call()
        return self._trace.as_attention(args, step, paged.scales[name], call)

    def _compare(self, path: str, args: Any, kwargs: Any, call: Callable[[], Any]) -> Any:
        """The reference with the module, at the largest steps, whose inputs are then drawn."""
        one = self._captured.get(path)
        if not one or path != self._sample_of(one) or path in self._reasons:
            return call()
        inputs, tokens = self._inputs(path, args, kwargs)
        if tokens < 1.5 * self._sampled[path]:
            return call()
        self._sampled[path], before = tokens, [tensor.clone() for tensor in inputs]
        result = call()
        with self._noting(path):
            if not all(map(same_bits, inputs, before)):
                raise Uncapturable("it changes an argument or a weight in place")
            if one.program.cache:
                layer = paged.layer_in(self._modules[path])
                inputs += (layer and paged.step_of(layer, tokens)) or ()
            given = {id(found[0]) for found in sources_in(self._modules[path], args, kwargs)}
            outputs = {
                id(tensor): tensor for tensor in tensors_in(result) if id(tensor) not in given
            }
            _require_agreement(one.program, inputs, list(outputs.values()))
            named = dict(zip(one.program.parameters, inputs, strict=True))
            if one.program.cache:
                cache, slots = named["cache"], named["slots"].clamp(0)
                named["cache"] = cache[slots // cache.shape[2], :, slots % cache.shape[2]]
            one.summaries = {name: summary_of(tensor) for name, tensor in named.items()}
        return result

    def _count(self, path: str, args: Any, kwargs: Any, call: Callable[[], Any]) -> Any:
        if one := self._captured.get(path):
            _, tokens = self._inputs(path, args, kwargs)
            one.calls[tokens] = one.calls.get(tokens, 0) + 1
        with timing.marked(path):
            return call()

    def _inputs(self, path: str, args: Any, kwargs: Any) -> tuple[list[torch.Tensor], int]:
        """As the region's hook will find them, and their tokens."""
        program = self._captured[path].program
        names = {"self": self._modules[path], "args": args, "kwargs": kwargs}
        inputs = [eval(tensor.source, names) for tensor in program.inputs]
        number, axis = program.tokens_at
        return inputs, inputs[number].shape[axis]

    @staticmethod
    def _sample_of(one: Captured) -> str:
        return one.paths[len(one.paths) // 2]

    @contextmanager
    def _noting(self, path: str) -> Iterator[None]:
        try:
            yield
        except Uncapturable as reason:
            self._reasons[path] = str(reason)


def _require_agreement(program: Program, inputs: list[Any], outputs: list[torch.Tensor]) -> None:
    exec(program.reference, names := dict[str, Any]())
    try:
        answers = tensors_in(names["reference"](*inputs))
    except Exception as error:  # noqa: BLE001
        raise Uncapturable(f"its ops fail when they are replayed: {error!r:.200}") from None
    for answer, output in zip(answers, outputs, strict=False):
        allowed = MAX_ERROR * output.float().norm() * format_of(output.dtype).is_float
        if answer.shape != output.shape or not (answer.float() - output.float()).norm() <= allowed:
            raise Uncapturable("its ops give another answer when they are replayed")


class Observer(Tracer):
    def module_paths(self: Any) -> list[str]:
        return [path for path, _ in self.get_model().named_modules()]

    def survey_modules(self: Any, patterns: list[str]) -> None:
        self._observation = Observation(self.get_model(), patterns)

    def trace_modules(self) -> None:
        self._observation.trace()

    def sample_modules(self) -> None:
        self._observation.sample()

    def time_modules(self) -> None:
        self._observation.time(self.device)

    def end_observation(self) -> str:
        return self._observation.end(self.device).model_dump_json()
