# Three days on all 16 H100s.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: vision
  annotations:
    muster.dev/gang: "true"
    muster.dev/max-runtime: 3d
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      schedulerName: muster
      restartPolicy: Never
      nodeSelector: {gpu-model: h100}
      containers:
        - name: worker
          image: busybox
          resources:
            limits: {nvidia.com/gpu: 8}
