# A team is guaranteed 8 A100s, may borrow up to 4 H100s, and gives no user more than 8 GPUs in all.
apiVersion: muster.dev/v1alpha1
kind: Flavor
metadata:
  name: a100
spec:
  nodeLabels: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}
---
apiVersion: muster.dev/v1alpha1
kind: Flavor
metadata:
  name: h100
spec:
  nodeLabels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
---
apiVersion: muster.dev/v1alpha1
kind: Queue
metadata:
  name: robotics
spec:
  flavors:
    a100: {guaranteed: {nvidia.com/gpu: 8}}
    h100: {limit: {nvidia.com/gpu: 4}}
  perUserLimit: {nvidia.com/gpu: 8}
  usageHalfLife: 7d
