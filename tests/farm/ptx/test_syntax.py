"""The PTX parser, on text that no compiler would write."""

import contextlib

import pytest
from fuzzing import assert_linear, mixtures
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.ptx.flow import flows_in
from farm.ptx.syntax import Malformed

PIECES = [
    ".entry k", ".func f", ".func ", "(", ")", "{", "}", "[", "]", ";", ",", " ", "\n", '"', "/*",
    "//", ".param .u64 p", ".shared ", ".extern ", ".reg ", "r<999999999>", "r1", "9", "a", ".b8",
    '.file 1 "k.cu"', ".loc ", "1 ", "inlined_at ", "L:", "bra ", "bra L;", "@p ", "call ", "f",
    "bar.sync 0;", "ret;", "exit;",
]  # fmt: skip
AROUND = [("", ""), (".entry k(", ") {}"), (".entry k() {", "}"), (".func f() { { add ", ";} }")]


def read(ptx):
    with contextlib.suppress(Malformed):
        return flows_in(ptx, {"k.cu": "a line\n" * 9})
    return {}


@settings(max_examples=500)
@given(st.sampled_from(AROUND), mixtures(PIECES))
def test_any_text_is_read_or_called_malformed(around, text):
    for flow in read(text.join(around)).values():
        assert all(0 <= (instruction.target or 0) <= flow.end for instruction in flow.code)


@pytest.mark.parametrize("motif", ["/* ", ".entry k ", ".shared ", " ", "{", "(", ".b8", "9"])
@pytest.mark.parametrize("around", AROUND)
def test_known_traps_take_linear_time(around, motif):
    assert_linear(read, around[0], motif, around[1])


@given(st.sampled_from(AROUND), mixtures(PIECES, 5))
def test_any_repeated_text_takes_linear_time(around, motif):
    assert_linear(read, around[0], motif, around[1])


@pytest.mark.parametrize(("last", "meetings"), [("ret;", {}), ("bar.sync 0;", {0: "call"})])
def test_calls_are_followed_once_however_deep_and_many(last, meetings):
    chain = "".join(f".func f{n}() {{ call f{n + 1}; call f{n + 1}; }}" for n in range(2000))
    ptx = f"{chain} .func f2000() {{ {last} }} .entry k() {{ call f0; }}"
    assert flows_in(ptx, {})["k"].meetings == meetings


def test_a_register_of_an_inner_scope_is_not_the_outer_one():
    [kernel] = flows_in(".entry k() { { .reg .b32 r<2>, t; add r1, r2, t; } }", {}).values()
    assert [name.partition("$")[1] for name in kernel.code[0].operands] == ["$", "", "$"]
