"""When a champion is retired: it is verified by itself, so that no challenger can bring that on."""

from farm.judge.job import Champion
from farm.schema.config import Options
from farm.schema.errors import Level
from farm.schema.record import Record
from farm.submit.request import Request, new_id


def trial_of(
    champion: Champion, challenger: Request, options: Options, hardware: str | None, level: Level
) -> tuple[Request, Options]:
    """As a candidate with no rival, under its title's rules, up to the level at which it failed."""
    request = Request(
        new_id(), challenger.batch_id, champion.record_id, candidate=champion.source,
        task=challenger.task,
    )  # fmt: skip
    quick = {"competitive": False, "deep": False, "ncu": False, "l3_rounds": 1}
    own = {"until": level, "hardware": hardware, "deep": False, "fresh": True, "priority": "high"}
    profile = options.profile.model_copy(update=quick)
    return request.parse(), options.model_copy(update=own | {"profile": profile})


def fault_in(trial: Record) -> str | None:
    """One that has only become slower stays until it is beaten."""
    if trial.verdict != "rejected" or trial.error_class == "regression":
        return None
    stack = ", ".join(f"{name} {version}" for name, version in trial.versions.items())
    return f"it fails {trial.failed_level} ({trial.error_class}) with {stack}: {trial.feedback}"


def outdated_change(champion: Record, challenger: Record) -> str | None:
    """A patch holds whole files, which would undo whatever vLLM has changed in them since."""
    then, now = (record.versions.get("vllm") for record in (champion, challenger))
    return None if then == now else f"it is a change to vLLM {then}, and the farm runs vLLM {now}"
