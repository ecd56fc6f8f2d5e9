# Two days on 8 A100s.
apiVersion: batch/v1
kind: Job
metadata:
  name: grasp
  namespace: robotics
  annotations:
    muster.dev/gang: "true"
    muster.dev/max-runtime: 2d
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
