# Half a day on 8 H100s.
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  namespace: vision
  annotations:
    muster.dev/gang: "true"
    muster.dev/max-runtime: 12h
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
            limits: {nvidia.com/gpu: 4}
