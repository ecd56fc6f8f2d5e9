# It fits in what is free.
apiVersion: batch/v1
kind: Job
metadata:
  name: small
  labels: {muster.dev/queue: vision}
  annotations: {group.batch.scheduler.tencent.com: small, muster.dev/min-member: "2"}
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
            requests: {cpu: 1}
