# Two GPU models, and three teams. Each has a guarantee on one model, and may borrow whatever is idle.
apiVersion: muster.dev/v1alpha1
kind: Flavor
metadata: {name: a100}
spec:
  nodeLabels: {gpu-model: a100}
---
apiVersion: muster.dev/v1alpha1
kind: Flavor
metadata: {name: h100}
spec:
  nodeLabels: {gpu-model: h100}
---
apiVersion: muster.dev/v1alpha1
kind: Queue
metadata: {name: vision}
spec:
  flavors:
    h100: {guaranteed: {nvidia.com/gpu: 16}}
---
apiVersion: v1
kind: Namespace
metadata:
  name: vision
  labels: {muster.dev/queue: vision}
---
apiVersion: muster.dev/v1alpha1
kind: Queue
metadata: {name: speech}
spec:
  flavors:
    a100: {guaranteed: {nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Namespace
metadata:
  name: speech
  labels: {muster.dev/queue: speech}
---
apiVersion: muster.dev/v1alpha1
kind: Queue
metadata: {name: robotics}
spec:
  flavors:
    a100: {guaranteed: {nvidia.com/gpu: 8}}
---
apiVersion: v1
kind: Namespace
metadata:
  name: robotics
  labels: {muster.dev/queue: robotics}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 100
