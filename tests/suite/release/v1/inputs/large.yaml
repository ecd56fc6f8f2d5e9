# It waits, and the answer has remedies.
apiVersion: batch/v1
kind: Job
metadata:
  name: large
  labels: {muster.dev/queue: vision}
  annotations: {group.batch.scheduler.tencent.com: large, muster.dev/min-member: "2"}
spec:
  parallelism: 2
  template:
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
        - name: main
          image: trainer
          resources:
            limits: {nvidia.com/gpu: 4}
