# What an administrator sets up.
apiVersion: v1
kind: Namespace
metadata: {name: speech}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: low}
value: -10
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 1000
---
apiVersion: muster.dev/v1alpha1
kind: Queue
metadata: {name: lab}
spec:
  limit: {nvidia.com/gpu: 48}
---
apiVersion: muster.dev/v1alpha1
kind: Queue
metadata: {name: vision}
spec:
  parent: lab
  weight: 2
  guaranteed: {nvidia.com/gpu: 8}
---
apiVersion: muster.dev/v1alpha1
kind: Queue
metadata: {name: speech}
spec:
  parent: lab
  guaranteed: {nvidia.com/gpu: 4}
  limit: {nvidia.com/gpu: 6}
  namespaces: [speech]
