# A Job that is a gang. Muster makes the PodGroup, which goes when the Job does.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  annotations:
    group.batch.scheduler.tencent.com: sweep
    muster.dev/min-member: "4"
spec:
  parallelism: 4
  completions: 4
  template:
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "30"]
          resources:
            requests:
              cpu: "1"
