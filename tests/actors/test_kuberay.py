"""The rules of KubeRay's operator that the manifest could break, and that no schema states."""

import yaml

from farm.schema.config import Bounds
from farm.schema.config_files import CONFIGS


def test_the_operator_would_accept_the_manifest():
    _, cluster = yaml.safe_load_all((CONFIGS / "cluster/kuberay.yaml").read_text())
    head, workers = cluster["spec"]["headGroupSpec"], cluster["spec"]["workerGroupSpecs"]
    for group in (head, *workers):
        parameters = group.get("rayStartParams", {})
        assert "labels" not in parameters
        assert not (parameters and "resources" in group)
    for group in workers:
        assert group["minReplicas"] <= group["replicas"] <= group["maxReplicas"]
        assert Bounds(labels=group["labels"]).labels == {"use": "kernel-farm"}
