"""Handing the reference's weights to a program that was built from the same seed."""

import io

import torch

from farm.runner.protocol import Built, LoadWeights
from farm.sandbox.channel import Done
from farm.sandbox.confined import Budget, Confined
from farm.tasks.reference import Reference
from farm.tasks.weights import pair, state_of


class WeightLoader:
    """Only those that it lacks are sent, as weights can be gigabytes."""

    def __init__(self, reference: Reference, built: Built) -> None:
        self._reference, self._loads_itself = reference, built.loads_itself
        self._pairs = pair(reference.initial_weights, built.weights)
        self.names = {name: own.name for name, own in self._pairs.items()}
        digests = {weight.name: weight.digest for weight in reference.initial_weights}
        perturbed = reference.secrecy.perturbed & self._pairs.keys()
        differing = {name for name, own in self._pairs.items() if own.digest != digests[name]}
        self._lacking = perturbed | differing
        # One that is neither right nor a placeholder may be what its constructor has made of it.
        self._unmade = perturbed | {name for name in differing if self._pairs[name].constant}
        self._unpaired = digests.keys() - self._pairs.keys()

    @property
    def changes_any(self) -> bool:
        return bool(self._lacking)

    def load(self, runner: Confined, budget: Budget, *, early: bool) -> None:
        """`early`, they are there while its constructor runs, and otherwise come after it."""
        sent = self._lacking | self._unpaired if self._loads_itself else self._lacking
        if not (sent or self._loads_itself):
            return
        state, values = state_of(self._reference.model), io.BytesIO()
        torch.save(
            {name: state[name].detach() for name in (self._unmade if early else sent)}, values
        )
        runner.ask(LoadWeights(values.getvalue(), self.names, rebuild=early), Done, budget)
