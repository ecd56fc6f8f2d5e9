# A master and two workers, started together or not at all. Each runs two processes, and the six sum their ranks.
# The sandbox annotation ends the simulated master; real nodes ignore it.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: all-reduce
spec:
  nprocPerNode: "2"
  runPolicy:
    backoffLimit: 3
    activeDeadlineSeconds: 1800
    cleanPodPolicy: Running
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template:
        metadata:
          annotations:
            sandbox.muster.dev/run-for: 5s
        spec: &pod
          containers:
            - name: pytorch
              image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
              command:
                - torchrun
                - --no-python
                - python
                - -c
                - |
                  import torch, torch.distributed as dist
                  dist.init_process_group("gloo")
                  total = torch.tensor(dist.get_rank())
                  dist.all_reduce(total)
                  print(f"rank {dist.get_rank()} of {dist.get_world_size()}: the sum is {total.item()}")
                  dist.destroy_process_group()
              resources:
                requests: {cpu: 500m}
    Worker:
      replicas: 2
      template:
        spec: *pod
