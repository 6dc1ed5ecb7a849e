"""The two ways in which a proof ends early."""


class Unknown(Exception):
    """The prover cannot decide. Its text says why."""


class Fault(Exception):
    """A property is false. Its text gives an example."""
