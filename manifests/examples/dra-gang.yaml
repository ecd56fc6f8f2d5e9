# A gang that gets its GPUs through DRA: each of its five pods has a claim of its own for four.
# It needs Kubernetes 1.34 and the DeviceClass gpu.nvidia.com, which `muster sandbox --dra` has.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: four-gpus
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu.nvidia.com
            count: 4
            selectors:
              - cel:
                  expression: device.capacity["gpu.nvidia.com"].memory.compareTo(quantity("40Gi")) >= 0
---
apiVersion: batch/v1
kind: Job
metadata:
  name: dra-train
spec:
  parallelism: 5
  completions: 5
  template:
    metadata:
      annotations:
        group.batch.scheduler.tencent.com: dra-train
        muster.dev/min-member: "5"
    spec:
      schedulerName: muster
      restartPolicy: Never
      resourceClaims:
        - name: gpus
          resourceClaimTemplateName: four-gpus
      containers:
        - name: worker
          image: busybox
          command: [sleep, "30"]
          resources:
            claims:
              - name: gpus
