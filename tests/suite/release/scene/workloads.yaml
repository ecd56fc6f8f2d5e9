# One workload of each kind that runs on, and a TFJob that ends. They take no GPUs, so they start at once.
apiVersion: fedlearner.k8s.io/v1alpha1
kind: FLApp
metadata:
  name: clicks
  labels: {muster.dev/queue: vision}
spec:
  role: Leader
  peerSpecs: {}
  backoffLimit: 3
  activeDeadlineSeconds: 86400
  flReplicaSpecs:
    PS:
      replicas: 1
      template: &tensorflow
        spec:
          containers:
            - name: tensorflow
              image: trainer
              resources:
                requests: {cpu: 100m}
    Worker: {replicas: 3, restartPolicy: OnFailure, template: *tensorflow}
---
apiVersion: flux-framework.org/v1alpha1
kind: Hyperqueue
metadata: {name: tasks}
spec:
  size: 3
  deadlineSeconds: 86400
  resources: {cpu: 100m}
  server: {image: trainer, command: hostname}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: resnet
  annotations: {muster.dev/prefer-topology: rack}
spec:
  runPolicy: {backoffLimit: 5, activeDeadlineSeconds: 86400, cleanPodPolicy: Running}
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &pytorch
        spec:
          containers:
            - name: pytorch
              image: trainer
              resources:
                requests: {cpu: 100m}
    Worker: {replicas: 2, restartPolicy: OnFailure, template: *pytorch}
---
apiVersion: kubeflow.org/v1
kind: TFJob
metadata: {name: ranker}
spec:
  runPolicy: {backoffLimit: 5, activeDeadlineSeconds: 86400, cleanPodPolicy: Running}
  tfReplicaSpecs:
    Chief:
      template: &tensorflow
        spec:
          containers:
            - name: tensorflow
              image: trainer
              resources:
                requests: {cpu: 100m}
    PS: {template: *tensorflow}
    Worker: {replicas: 2, restartPolicy: ExitCode, template: *tensorflow}
---
apiVersion: kubeflow.org/v1
kind: TFJob
metadata: {name: baseline}
spec:
  runPolicy: {ttlSecondsAfterFinished: 86400}
  tfReplicaSpecs:
    Worker:
      restartPolicy: Never
      template:
        spec:
          containers:
            - {name: tensorflow, image: trainer}
