# A HyperQueue server and two workers, started together or not at all, and one task that holds both workers.
apiVersion: flux-framework.org/v1alpha1
kind: Hyperqueue
metadata:
  name: two-nodes
spec:
  size: 3
  deadlineSeconds: 3600
  hyperqueueVersion: 0.16.0
  job:
    name: where-am-i
    nodes: 2
    log: output.log
  resources:
    cpu: 500m
    memory: 256Mi
  # The workers are like the server. The image has curl, so hq is downloaded into it.
  server:
    image: buildpack-deps:bookworm-curl
    workingDir: /tmp
    command: hostname
