# Each has a head and a worker, which calls the head at the address that Muster gave it. None allows a failure.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: torch}
spec:
  runPolicy: {backoffLimit: 0}
  pytorchReplicaSpecs:
    Master:
      restartPolicy: Never
      template:
        spec:
          nodeSelector: {kubernetes.io/hostname: node-0}
          tolerations: [{key: node.kubernetes.io/unschedulable, operator: Exists}]
          containers: [{name: pytorch, image: "test.invalid/tools:1", command: [meet, "23456"]}]
    Worker:
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: pytorch
              image: test.invalid/tools:1
              command: [sh, -c, 'exec meet 23456 "$MASTER_ADDR:$MASTER_PORT"']
---
apiVersion: kubeflow.org/v1
kind: TFJob
metadata: {name: flow}
spec:
  runPolicy: {backoffLimit: 0}
  tfReplicaSpecs:
    Chief:
      restartPolicy: Never
      template:
        spec:
          nodeSelector: {kubernetes.io/hostname: node-0}
          tolerations: [{key: node.kubernetes.io/unschedulable, operator: Exists}]
          containers: [{name: tensorflow, image: "test.invalid/tools:1", command: [meet, "2222"]}]
    Worker:
      restartPolicy: Never
      template:
        spec:
          containers:
            - {name: tensorflow, image: "test.invalid/tools:1", command: [sh, -c, 'exec meet 2222 "$TF_CONFIG"']}
---
apiVersion: fedlearner.k8s.io/v1alpha1
kind: FLApp
metadata: {name: federated}
spec:
  role: Leader
  peerSpecs: {}
  backoffLimit: 0
  flReplicaSpecs:
    PS:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          nodeSelector: {kubernetes.io/hostname: node-0}
          tolerations: [{key: node.kubernetes.io/unschedulable, operator: Exists}]
          containers: [{name: tensorflow, image: "test.invalid/tools:1", command: [meet, "8888"]}]
    Worker:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - {name: tensorflow, image: "test.invalid/tools:1", command: [sh, -c, 'exec meet 8888 "$CLUSTER_SPEC"']}
---
apiVersion: flux-framework.org/v1alpha1
kind: Hyperqueue
metadata: {name: queue}
spec:
  size: 2
  server: {image: "test.invalid/tools:1"}
