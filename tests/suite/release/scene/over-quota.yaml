# It would take the Queue speech past its limit, so its pods are made behind Muster's gate.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: whisper
  namespace: speech
  labels: {muster.dev/queue: speech}
  annotations: {muster.dev/max-runtime: 2h}
spec:
  pytorchReplicaSpecs:
    Master:
      template: &pytorch
        spec:
          containers:
            - name: pytorch
              image: trainer
              resources:
                limits: {nvidia.com/gpu: 2}
    Worker: {replicas: 2, template: *pytorch}
