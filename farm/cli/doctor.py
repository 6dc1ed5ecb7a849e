"""farm doctor"""

from contextlib import closing

from typer import Exit

from farm.cli import display
from farm.cli.options import Address, Json


def doctor(json: Json = False, address: Address = None) -> None:
    from farm.cli.diagnosis import diagnose

    if address:
        from actors.client.connection import Connection
        from actors.cluster.nodes import on_every_node

        with closing(Connection(address, start=False)):
            machines = on_every_node(diagnose)
    else:
        machines = {"this machine": diagnose()}
    for machine, observations in machines.items():
        if json:
            for observation in observations:
                display.print_json({"machine": machine, **observation._asdict()})
            continue
        print(display.plain(machine))
        display.print_fields(
            (f"  {o.subject}", o.found + (f"\nTo mend: {o.remedy}." if o.remedy else ""))
            for o in observations
        )
    raise Exit(int(any(o.fatal for observations in machines.values() for o in observations)))
