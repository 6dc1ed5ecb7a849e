"""farm show"""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option

from farm.cli import display
from farm.cli.finding import open_archive
from farm.cli.options import Address, Json
from farm.cli.verdicts import headline
from farm.schema.errors import FarmError
from farm.schema.record import Record
from farm.sources.source import MAIN, Source


def show(
    candidate_id: Annotated[str, Argument(help="A candidate's id, or a record's.")],
    source: Annotated[bool, Option("--source", help="Print its source instead.")] = False,
    json: Json = False,
    address: Address = None,
) -> None:
    with open_archive(address) as archive:
        if not (record := archive.latest(candidate_id)):
            raise FarmError(f"there is no record of a candidate {candidate_id}")
        if source:
            if not (found := archive.source(record.source_sha256)):
                raise FarmError(f"the source of {candidate_id} was unreadable, or has been pruned")
            display.print_json(found) if json else print(display.plain(_whole(found)), end="")
        elif json:
            display.print_json(record)
        else:
            print(headline(record))
            display.print_fields([*_identity(record), *_levels(record)])


def _whole(source: Source) -> str:
    files = source.authored if source.files else {MAIN: source.text}
    if len(files) == 1:
        return "".join(files.values())
    return "".join(f"\n# {path}\n{text}" for path, text in files.items())


def _identity(record: Record) -> Iterator[tuple[str, object]]:
    yield "task", record.target_region
    yield "file", record.candidate_path
    yield "language", record.dsl
    yield "hardware", record.hardware
    yield "record", f"{record.record_id} of batch {record.batch_id}, {record.timestamp:%F %T} UTC"
    yield "reused from", record.reused_from
    yield "tags", record.tags
    yield "feedback", record.feedback
    yield "lesson", record.lesson


def _levels(record: Record) -> Iterator[tuple[str, object]]:
    if l1 := record.l1:
        yield "L1", f"{l1.seconds:.2g} s for {l1.arch or 'the CPU'}"
    if l2 := record.l2:
        worst = display.figure(l2.max_deviation, ", worst deviation {:.2g}")
        yield "L2", f"{l2.inputs} inputs{worst}{display.figure(l2.tolerance, ', tolerance {:g}')}"
    for shape in record.l3.shapes if record.l3 else []:
        time = f"{shape.candidate.time_us:.4g} µs"
        yield "L3", f"{shape.shape}: {time}, speedup {shape.speedup_vs_baseline}"
    if proof := record.proof:
        yield "proof", f"{proof.status}, {proof.seconds:.2g} s"
        yield from proof.facts.items()
    for name, check in (record.deep or {}).items():
        parts = [*check.ran, display.figure(check.launches, "{} launches"), check.outputs]
        yield f"{name} check", ", ".join(filter(None, [*parts, f"{check.seconds:.2g} s"]))
        yield "finding", check.finding != record.feedback and check.finding
        yield from (("warning", warning) for warning in check.warnings)
    for level in record.l4.concurrencies if record.l4 else []:
        rate = f"{level.tokens_per_s:,.0f} tok/s"
        yield "L4", f"concurrency {level.concurrency}: {rate}, speedup {level.speedup_vs_baseline}"
    for side, chosen in record.l4.back_ends.items() if record.l4 else []:
        yield "back ends", f"{side}: {display.back_ends(chosen)}"
    yield "its win", record.confirmation
    yield "not promoted", record.lacks_its_proof and "--require-proof, and it is not proved"
    for result in filter(None, [record.l3, record.l4]):
        yield "flags", "\n".join(result.flags)
