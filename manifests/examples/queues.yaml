# Two teams share a lab's 16 GPUs. Each can always get 8, and may borrow the other's while they are idle.
apiVersion: muster.dev/v1alpha1
kind: Queue
metadata:
  name: lab
spec:
  limit: {nvidia.com/gpu: 16}
---
apiVersion: muster.dev/v1alpha1
kind: Queue
metadata:
  name: vision
spec:
  parent: lab
  guaranteed: {nvidia.com/gpu: 8}
---
apiVersion: muster.dev/v1alpha1
kind: Queue
metadata:
  name: speech
spec:
  parent: lab
  guaranteed: {nvidia.com/gpu: 8}
  limit: {nvidia.com/gpu: 12}
  namespaces: [speech]
