# Three pods that start together or not at all.
apiVersion: batch.scheduler.tencent.com/v1
kind: PodGroup
metadata:
  name: ring
spec:
  minMember: 3
  maxScheduleTime: 2m
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ring
spec:
  replicas: 3
  serviceName: ring
  # The default makes one pod at a time, so the gang would never gather.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: ring
  template:
    metadata:
      labels:
        app: ring
        group.batch.scheduler.tencent.com: ring
    spec:
      schedulerName: muster
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests:
              cpu: "1"
