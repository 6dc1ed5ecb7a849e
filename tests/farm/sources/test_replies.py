"""Models' replies, as they write them."""

import contextlib
import textwrap

import pytest
from fuzzing import assert_linear, mixtures
from harness import request_for
from hypothesis import given, settings

from farm.sources.reading import Unreadable
from farm.sources.replies import code_in

KERNEL = "import triton\n\n@triton.jit\ndef kernel(x):\n    pass\n"
WRAPPER = "class ModelNew:\n    def forward(self, x):\n        kernel[(1,)](x)\n"
CODE = KERNEL + WRAPPER
DRAFT = f"```python\n{CODE}# A longer draft, which is wrong.\n```"
TASK = "import torch\nclass Model:\n    pass\n" + "# A long comment.\n" * 50
LOG = "Traceback (most recent call last):\n" + "  File 'k.py', line 3\n" * 50
REPLIES = {
    "after a draft": f"<think>\n{DRAFT}\n</think>\nHere:\n```python\n{CODE}```\n",
    "the prompt opened the reasoning": f"Hm.\n{DRAFT}\n</think>\n```python\n{CODE}```",
    "an unclosed draft": f"<think>\n```python\n{CODE}x</think>\n```python\n{CODE}```",
    "corrected": f"{DRAFT}\nNo, rather:\n```python\n{CODE}```",
    "harmony": f"<|channel|>analysis<|message|>\n{DRAFT}<|channel|>final<|message|>```\n{CODE}```",
    "touching think": f"<think>{DRAFT}</think>```python\n{CODE}```",
    "touching answer": f"<answer>```python\n{CODE}```</answer>\n{DRAFT}",
    "touching a sentence": f"The kernel: ```python\n{CODE}```\nDone.",
    "an end token": f"```python\n{CODE}```<|im_end|>\nMore.",
    "a full-width end token": f"```python\n{CODE}```<\uff5cend\u2581of\u2581sentence\uff5c>",
    "unclosed": f"Here:\n```python\n{CODE}",
    "unclosed, and ended": f"<answer>\n```python\n{CODE}</answer><|endoftext|>",
    "no fence": f"<think>\n{DRAFT}\n</think>\n{CODE}</s>",
    "tildes": f"Here:\n~~~py\n{CODE}~~~\nDone.",
    "four backticks": f"Here:\n````python\n{CODE}````\nDone.",
    "a title": f'Here:\n```python title="model new.py"\n{CODE}```\nDone.',
    **{
        f"indented by {prefix!r}": "Here:\n"
        + textwrap.indent(f"```python\n{CODE}```\n", prefix, lambda _: True)
        for prefix in ("  ", "    ", " " * 8, "\t", "> ")
    },
    "a list's item": "1. ```python\n" + textwrap.indent(f"{CODE}```\n", "   ") + "2. Run it.",
    "two blocks": f"Kernel:\n```python\n{KERNEL}```\nWrapper:\n```python\n{WRAPPER}```",
    "two blocks, after a draft": f"{DRAFT}\n```python\n{KERNEL}```\n```python\n{WRAPPER}```",
    "beside a log": f"```\n{LOG}```\n```python\n{CODE}```\n```text\n{LOG}```",
    "beside the task": f"```python\n{TASK}```\n```python\n{CODE}```\n```python\n{TASK}```",
    "before an example": f"```python\n{CODE}```\nUse:\n```python\nmodel = ModelNew()\n```",
    "prose on fences": f"I use ```python fences``` and <answer> tags.\n```python\n{CODE}```",
}
PIECES = [
    "```", "```python\n", "~~~", "````", "\n", " ", "    ", "\t", "> ", ">", "- ", "1. ", ":", "x",
    "<think>", "</think>", "<answer>", "</answer>", "<|", "<|end|>", "class ModelNew:", "(", "[",
    "def run(x): a\n", "a = b\n", '"""', "#", "\\", "\r", "\u2028",
]  # fmt: skip


def lines_of(text):
    return [line for line in text.split("\n") if line.strip()]


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_the_final_answer_is_taken_on_its_own_lines(reply):
    code = code_in(reply)
    assert lines_of(code) == lines_of(CODE)
    assert all(map(str.__contains__, reply.split("\n"), code.split("\n")))


def test_a_wrapper_may_come_before_its_kernel():
    code = code_in(f"```python\n{WRAPPER}```\n```python\n{KERNEL}```")
    assert lines_of(code) == lines_of(WRAPPER + KERNEL)


def test_a_fence_in_a_docstring_stays_in_its_block():
    code = CODE + '        """\n        ```\n        example\n        ```\n        """\n'
    assert code_in(f"Here:\n```python\n{code}```") == "\n\n" + code


@pytest.mark.parametrize("broken", [KERNEL, WRAPPER], ids=["kernel", "wrapper"])
def test_a_broken_answer_is_judged_and_not_the_sound_draft(broken):
    blocks = (text.replace("x):", "x)") if text == broken else text for text in (KERNEL, WRAPPER))
    reply = "".join([DRAFT, *(f"\n```python\n{block}```" for block in blocks)])
    assert request_for(reply, "rms_norm").text_fault.error_class == "syntax"


@pytest.mark.parametrize("ending", ["", "</think>\n"])
def test_a_reply_that_is_all_reasoning_has_no_answer(ending):
    failure = request_for(f"<think>\n{DRAFT}\n{ending}", "rms_norm").failure
    assert (failure.verdict, failure.level) == ("rejected", "L0")
    assert "no final answer" in failure.feedback


@pytest.mark.parametrize(
    "text",
    [
        'def run(x:\n    """\n    ```python\n    run(1)\n    ```\n    """\n',
        '#include "kernel_farm.h"\n// ```cpp\nvoid run(const FarmCall* call) {}\n',
    ],
    ids=["broken Python", "CUDA"],
)
def test_code_that_mentions_a_fence_is_no_reply(text):
    assert code_in(text) == text


def attempt(text):
    with contextlib.suppress(Unreadable):
        return code_in(text)
    return ""


@settings(max_examples=400)
@given(mixtures(PIECES))
def test_any_text_gives_some_of_itself(text):
    assert len("".join(attempt(text).split())) <= len("".join(text.split()))


@pytest.mark.parametrize(
    "motif", ["```python\n", "> ```\nx\n", "```\ndef run(x): a\n```\n```\na = b\n```\n", "<|", " "]
)
def test_known_traps_take_linear_time(motif):
    assert_linear(attempt, "Here: ", motif)


@given(mixtures(PIECES, 3), mixtures(PIECES, 5))
def test_any_repeated_text_takes_linear_time(start, motif):
    assert_linear(attempt, start, motif)
