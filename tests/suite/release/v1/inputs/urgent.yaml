# It starts by evicting.
apiVersion: batch/v1
kind: Job
metadata:
  name: urgent
  labels: {muster.dev/queue: vision}
  annotations: {group.batch.scheduler.tencent.com: urgent, muster.dev/min-member: "2"}
spec:
  parallelism: 2
  template:
    spec:
      schedulerName: muster
      restartPolicy: Never
      priorityClassName: urgent
      containers:
        - name: main
          image: trainer
          resources:
            limits: {nvidia.com/gpu: 4}
