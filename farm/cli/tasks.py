"""farm tasks check"""

from typing import Annotated

from typer import Argument, Exit, Option

from farm.cli.display import plain
from farm.cli.options import Address
from farm.schema.errors import Failure, Halt
from farm.submit.submission import read_task
from farm.tasks import TaskSource
from farm.tasks.info import TaskInfo


def check(
    tasks: Annotated[list[str], Argument(help="Tasks' files, or regions' names.")],
    device: Annotated[str, Option(help="auto, cuda or cpu.")] = "auto",
    address: Address = None,
) -> None:
    """Say which tasks can be judged. The exit status is 1 if some cannot."""
    from farm.client import Farm

    readable: dict[str, TaskSource] = {}
    results: list[bool] = []
    for name in tasks:
        try:
            readable[name] = read_task(name)
        except Halt as halt:
            results.append(_report(name, halt.failure))
    if readable:
        with Farm(device=device, address=address) as farm:
            results += map(_report, readable, farm._check_tasks(list(readable.values())))
    raise Exit(int(not all(results)))


def _report(name: str, result: TaskInfo | Failure) -> bool:
    if isinstance(result, Failure):
        print(plain(f"{name}: {result.verdict}: {result.feedback}"))
    else:
        print(plain(f"{name}: ok, on the families {', '.join(result.families)}"))
    return isinstance(result, TaskInfo)
