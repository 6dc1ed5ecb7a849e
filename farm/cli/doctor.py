"""farm doctor"""

from contextlib import closing

from typer import Exit

from farm.cli import display
from farm.cli.options import Address, Json


def doctor(json: Json = False, address: Address = None) -> None:
    """Say what this machine, or each node of a cluster, can verify, and how to mend it."""
    from farm.diagnosis import diagnose

    if address:
        from actors.connection import Connection
        from actors.nodes import on_every_node

        with closing(Connection(address, start=False)):
            machines = on_every_node(diagnose)
    else:
        machines = {"this machine": diagnose()}
    for machine, findings in machines.items():
        if json:
            for finding in findings:
                display.print_json({"machine": machine, **finding._asdict()})
            continue
        print(display.plain(machine))
        display.print_fields(
            (f"  {f.subject}", f.found + (f"\nTo mend: {f.remedy}." if f.remedy else ""))
            for f in findings
        )
    raise Exit(int(any(finding.fatal for findings in machines.values() for finding in findings)))
