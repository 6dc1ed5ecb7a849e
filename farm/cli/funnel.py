"""farm funnel"""

from farm.cli import display
from farm.cli.finding import open_archive
from farm.cli.options import Address, Batch, Json, Task
from farm.submit.submission import task_key


def funnel(
    task: Task = None, batch: Batch = None, json: Json = False, address: Address = None
) -> None:
    with open_archive(address) as archive:
        totals = archive.funnel(task and task_key(task), batch)
    if json:
        display.print_json(totals)
        return
    print(f"{totals.submitted:,} submitted: {display.tally(totals.verdicts) or 'nothing yet'}\n")
    gates = [(g.level, f"{g.passed:,}", display.tally(g.rejected)) for g in totals.levels]
    display.print_table(("level", "passed", "rejected"), gates)
    if totals.fast_p:
        print()
        shares = [(f"fast_{s.p:g}", f"{s.mean:.1%}", f"{s.best:.1%}") for s in totals.fast_p]
        display.print_table(("", "of candidates", "of tasks, by their best"), shares)
