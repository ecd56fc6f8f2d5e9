"""Runs the example PyTorchJob with real torchrun processes, submitted and awaited through the Kubeflow SDK.

It needs `muster sandbox`, KUBECONFIG, and a Python with torch and kubeflow-training. The sandbox runs no containers, so
this script runs each pod's command here, and has the simulated pod exit as the command did.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import yaml
from kubeflow.training import TrainingClient, models
from kubernetes import client

EXAMPLE = Path(__file__).parents[2] / "manifests" / "examples" / "pytorchjob.yaml"
PATIENCE = 600


def example() -> models.KubeflowOrgV1PyTorchJob:
    written: dict[str, Any] = yaml.safe_load(EXAMPLE.read_text())
    # Only the pod's spec, since its annotation would end the simulated master by itself.
    replicas = {
        kind: models.KubeflowOrgV1ReplicaSpec(replicas=spec["replicas"], template={"spec": spec["template"]["spec"]})
        for kind, spec in written["spec"]["pytorchReplicaSpecs"].items()
    }
    return models.KubeflowOrgV1PyTorchJob(
        api_version=written["apiVersion"],
        kind=written["kind"],
        metadata=client.V1ObjectMeta(name=written["metadata"]["name"]),
        spec=models.KubeflowOrgV1PyTorchJobSpec(
            nproc_per_node=written["spec"]["nprocPerNode"],
            pytorch_replica_specs=replicas,
            run_policy=models.KubeflowOrgV1RunPolicy(backoff_limit=0),
        ),
    )


def start(pod: client.V1Pod, hosts: set[str]) -> subprocess.Popen[str]:
    container = pod.spec.containers[0]
    variables = {one.name: "127.0.0.1" if one.value in hosts else one.value for one in container.env}
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {"PATH": path, "GLOO_SOCKET_IFNAME": "lo", "PET_LOCAL_ADDR": "127.0.0.1", **variables}
    return subprocess.Popen(container.command, env=env, stdout=subprocess.PIPE, text=True)


def main() -> None:
    sdk = TrainingClient(config_file=os.environ["KUBECONFIG"], namespace="default")
    job = example()
    name: str = job.metadata.name
    size: int = sum(spec.replicas for spec in job.spec.pytorch_replica_specs.values())
    sdk.create_job(job)
    sdk.wait_for_job_conditions(name, expected_conditions={"Running"}, polling_interval=1, wait_timeout=PATIENCE)
    while sum(pod.status.phase == "Running" for pod in sdk.get_job_pods(name)) < size:
        time.sleep(0.2)

    pods: list[client.V1Pod] = sdk.get_job_pods(name)
    hosts = {service.metadata.name for service in sdk.core_api.list_namespaced_service("default").items}
    processes = {pod.metadata.name: start(pod, hosts) for pod in pods}
    try:
        output = "".join(process.communicate(timeout=PATIENCE)[0] for process in processes.values())
    finally:
        for process in processes.values():
            process.terminate()
    print(output, end="")
    for pod_name, process in processes.items():
        ending = {"sandbox.muster.dev/run-for": "0s", "sandbox.muster.dev/exit-code": str(process.returncode % 256)}
        sdk.core_api.patch_namespaced_pod(pod_name, "default", {"metadata": {"annotations": ending}})

    sdk.wait_for_job_conditions(name, polling_interval=1, wait_timeout=PATIENCE)
    world = size * int(job.spec.nproc_per_node)
    for rank in range(world):
        assert f"rank {rank} of {world}: the sum is {sum(range(world))}" in output, f"rank {rank} has no right sum"
    assert sdk.is_job_succeeded(name)
    sdk.delete_job(name)
    print(f"PyTorchJob {name} succeeded")


if __name__ == "__main__":
    main()
