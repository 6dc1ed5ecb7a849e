"""What the prover finds, and the inputs that it asks L2's rule to try."""

from typing import Annotated, Literal, get_args

from pydantic import ConfigDict, Field

from farm.schema.errors import MAX_FEEDBACK
from farm.schema.results import CorrectnessResult, Count, LevelResult, Measured, Name

MAX_WITNESSES = 12
Status = Literal["proved", "sampled", "differs", "unknown"]
Property = Literal["equal", "in_bounds", "all_written", "race_free"]
PROPERTIES: tuple[Property, ...] = get_args(Property)
_WORDS = {
    "equal": "equal over the reals",
    "in_bounds": "in bounds",
    "all_written": "every output written",
    "race_free": "no race between programs",
}


class Element(Measured):
    model_config = ConfigDict(frozen=True)
    input: Count  # Among the tensors.
    address: int  # In elements, from the tensor's first.
    value: float


class Witness(Measured):
    """A change to the task's own inputs."""

    model_config = ConfigDict(frozen=True)
    shape: Name
    scale: float = 1.0
    centre: float = 0.0  # Added to every element.
    elements: Annotated[tuple[Element, ...], Field(max_length=8)] = ()

    @property
    def size(self) -> float:
        return max(self.scale, abs(self.centre), *(abs(one.value) for one in self.elements))


class Properties(Measured):
    """Each is true if it was proved, false if it was refuted, and otherwise null."""

    equal: bool | None = None
    in_bounds: bool | None = None
    all_written: bool | None = None
    race_free: bool | None = None


class Finding(Properties):
    """At one shape, or over one range of token counts."""

    is_sampled: bool = False  # The outputs that were compared are equal, and they were not all.
    most_tokens: Count = 0  # Of a range.
    reasons: list[Annotated[str, Field(max_length=MAX_FEEDBACK)]] = []
    assumes: list[Name] = []
    witnesses: Annotated[list[Witness], Field(max_length=MAX_WITNESSES)] = []

    @property
    def status(self) -> Status:
        known = [getattr(self, name) for name in PROPERTIES]
        if False in known:
            return "differs"
        if self.is_sampled and known.count(None) == 1:
            return "sampled"
        return "proved" if all(known) else "unknown"


class ProofResult(Properties, LevelResult):
    status: Status = "unknown"
    covers: list[str] = []  # The shapes and ranges of tokens at which all four were proved.
    assumes: list[str] = []
    reason: str | None = None  # Why it stopped, or what differs.
    witnesses: list[Witness] = Field(default=[], exclude=True, repr=False)  # To be tried.
    kernels: set[str] = Field(default=set(), exclude=True, repr=False)  # Their IR's digests.

    def held_against(self, l2: CorrectnessResult | None) -> "ProofResult":
        """It says nothing if L2 ran something other than what was recorded."""
        if l2 and self.status != "unknown":
            if l2.kernel and l2.kernel.ir_digest not in (None, *self.kernels):
                reason = f"on real tensors it launches {l2.kernel.name} in a form that no plan has"
                return ProofResult(seconds=self.seconds, reason=reason)
            if l2.folds_weights:
                reason = "its constructor changes its weights"
                return ProofResult(seconds=self.seconds, reason=reason)
        return self

    @property
    def facts(self) -> dict[str, str]:
        """For people, each under a label."""

        def those(truth: bool) -> str:
            return ", ".join(_WORDS[name] for name in PROPERTIES if getattr(self, name) is truth)

        facts = {
            "established": those(True),
            "refuted": those(False),
            "covers": "; ".join(self.covers),
            "assumes": "; ".join(self.assumes),
            "difference" if self.status == "differs" else "stopped": self.reason,
        }
        return {label: words for label, words in facts.items() if words}


def number(value: float) -> str:
    """As people write it."""
    return f"{value:.7g}".replace("e-0", "e-").replace("e+0", "e")
