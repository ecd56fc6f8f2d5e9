# Two gangs of 20 GPUs. On 32 GPUs one starts whole, and the other says why it waits until the first has finished.
apiVersion: batch/v1
kind: Job
metadata:
  name: train-a
spec:
  parallelism: 5
  completions: 5
  template:
    metadata:
      annotations:
        group.batch.scheduler.tencent.com: train-a
        muster.dev/min-member: "5"
        sandbox.muster.dev/run-for: 30s
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox
          resources:
            limits:
              nvidia.com/gpu: 4
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train-b
spec:
  parallelism: 5
  completions: 5
  template:
    metadata:
      annotations:
        group.batch.scheduler.tencent.com: train-b
        muster.dev/min-member: "5"
        sandbox.muster.dev/run-for: 30s
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox
          resources:
            limits:
              nvidia.com/gpu: 4
