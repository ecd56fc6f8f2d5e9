# One trial of a sweep, on 8 A100s. Replace NUMBER.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-NUMBER
  namespace: speech
  labels: {sweep: rate}
  annotations:
    muster.dev/gang: "true"
    muster.dev/max-runtime: 6h
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      schedulerName: muster
      restartPolicy: Never
      nodeSelector: {gpu-model: a100}
      containers:
        - name: worker
          image: busybox
          resources:
            limits: {nvidia.com/gpu: 4}
