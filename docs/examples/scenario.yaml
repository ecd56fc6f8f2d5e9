# A day on 32 GPUs: a stream of small jobs from one team, and two jobs from another that need most of the cluster.
nodes:
  - name: gpu
    count: 4
    resources: {cpu: 64, nvidia.com/gpu: 8}
queues:
  - name: sweeps
  - name: training
    weight: 2
gangs:
  - name: sweep
    queue: sweeps
    count: 40
    every: 20m
    members: 1
    requests: {nvidia.com/gpu: 4}
    runtime: 90m
    maxRuntime: 2h
  - name: probe
    queue: sweeps
    count: 12
    every: 1h
    submit: 5m
    members: 2
    requests: {nvidia.com/gpu: 1}
    runtime: 5m
    maxRuntime: 10m
  - name: pretrain
    queue: training
    count: 2
    every: 6h
    submit: 1h
    members: 4
    requests: {nvidia.com/gpu: 8}
    runtime: 1h
    maxRuntime: 80m
