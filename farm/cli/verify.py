"""farm verify"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from typer import Argument, Exit, Option

from farm.cli import display
from farm.cli.exit_status import exit_status, read_fail_on
from farm.cli.options import Address, Json
from farm.cli.verdicts import headline, print_funnel, print_results
from farm.schema.errors import Failure, FarmError
from farm.schema.record import Record
from farm.submit.manifest import candidates_in, read_manifest
from farm.submit.submission import Submission

if TYPE_CHECKING:
    from farm.client import Farm


def verify(
    candidates: Annotated[list[Path] | None, Argument(help="Candidate files, or folders.")] = None,
    task: Annotated[str | None, Option(help="A region's name, or a task's file.")] = None,
    batch: Annotated[Path | None, Option(help="A manifest, with one JSON object a line.")] = None,
    until: Annotated[str, Option(help="The last level to run, L0 to L4.")] = "L4",
    profile: Annotated[str, Option(help="full, rl, or a YAML file.")] = "full",
    device: Annotated[str, Option(help="auto, cuda or cpu.")] = "auto",
    arch: Annotated[str | None, Option(help="L1's target. Default: the GPU's, or sm_103.")] = None,
    precision: Annotated[
        str | None, Option(help="fp16 or bf16: cast a KernelBench task as its evaluator does.")
    ] = None,
    backward: Annotated[
        bool, Option("--backward", help="Check and time a KernelBench task's gradients too.")
    ] = False,
    hardware: Annotated[str | None, Option(help="Part of the name of the GPU to use.")] = None,
    serving: Annotated[
        str | None,
        Option(help="L4's set-up: a name, a YAML file, a model's folder or its Hugging Face id."),
    ] = None,
    baseline: Annotated[str, Option(help="L3's baseline: default, eager or compile.")] = "default",
    allow_tf32: Annotated[bool, Option("--allow-tf32", help="Admit TF32 in FP32 tasks.")] = False,
    allow_library: Annotated[bool, Option("--allow-library", help="Admit library calls.")] = False,
    deep: Annotated[bool, Option("--deep", help="Run the deep checks on all that builds.")] = False,
    require_proof: Annotated[
        bool, Option("--require-proof", help="Promote only a candidate that is proved.")
    ] = False,
    fresh: Annotated[bool, Option("--fresh", help="Reuse no earlier verification.")] = False,
    fail_on: Annotated[
        str,
        Option(help="The verdicts, and unchecked, that make the exit status non-zero; or none."),
    ] = "rejected,invalid_task,error,unchecked",
    priority: Annotated[str, Option(help="low, normal or high.")] = "normal",
    track_all: Annotated[bool, Option("--track-all", help="Send MLflow every record.")] = False,
    resume: Annotated[
        str | None, Option(help="A batch id: do only what that batch has left undone.")
    ] = None,
    replay: Annotated[
        str | None, Option(help="Run this candidate id again, with its record's seed and options.")
    ] = None,
    json: Json = False,
    address: Address = None,
) -> None:
    failing = read_fail_on(fail_on)
    if replay and (candidates or batch or resume):
        raise FarmError("--replay takes its candidate from the record: give no other")
    submissions = [] if replay else _submissions(candidates or [], batch, task)
    from farm.client import Farm

    with Farm(
        profile,
        address=address,
        until=until,
        device=device,
        arch=arch,
        precision=precision,
        backward=backward,
        hardware=hardware,
        serving=serving,
        baseline=baseline,
        allow_tf32=allow_tf32,
        allow_library=allow_library,
        deep=deep,
        require_proof=require_proof,
        fresh=fresh,
        priority=priority,
        track_all=track_all,
    ) as farm:
        if replay:
            finishing = iter([farm._replay(replay)])
        else:
            finishing = farm._verify_batch(submissions, resume)
        if len(submissions) > 1:
            display.console.print(f"starting batch {farm.batch_id}", style="dim")
        records = _follow(farm, finishing, len(submissions) or 1, json=json)
        if not json:
            print_results(records)
    print_funnel(records, farm.batch_id)
    raise Exit(exit_status(records, failing))


def _submissions(
    paths: list[Path], batch: Path | None, task: str | None
) -> list[Submission | Failure]:
    files = [
        file for path in paths for file in (candidates_in(path, task) if path.is_dir() else [path])
    ]
    submissions: list[Submission | Failure] = [
        Submission(candidate=file, task=task) for file in files
    ]
    submissions += read_manifest(batch, task) if batch else []
    if not submissions:
        given = [*paths, *([batch] if batch else [])]
        where = (
            f"there are none in {', '.join(map(str, given))}"
            if given
            else "give a file, a folder or --batch"
        )
        raise FarmError(f"no candidates: {where}")
    return submissions


def _follow(farm: "Farm", finishing: Iterator[Record], total: int, *, json: bool) -> list[Record]:
    class Stages(TextColumn):
        def render(self, task: object) -> display.Text:
            counts = sorted(Counter(farm._stages(farm.batch_id)).items())
            return display.plain(", ".join(f"{count} in {stage}" for stage, count in counts), "dim")

    records = []
    progress = Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        Stages(""),
        console=display.console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        disable=not display.console.is_terminal,
    )
    with progress:
        bar = progress.add_task("", total=total)
        for record in finishing:
            records.append(record)
            if json:
                display.print_json(record)
            counter = display.plain(f"[{len(records)}/{total}] ", "dim")
            display.console.print(counter + headline(record), soft_wrap=True)
            progress.advance(bar)
    return records
