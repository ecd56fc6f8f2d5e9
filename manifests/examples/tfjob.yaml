# A chief, a parameter server and two workers, started together or not at all. The job ends with the chief, and the
# others are then deleted. The sandbox annotation ends the simulated chief; real nodes ignore it.
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: parameter-server
spec:
  runPolicy:
    activeDeadlineSeconds: 1800
    cleanPodPolicy: Running
  tfReplicaSpecs:
    Chief:
      template:
        metadata:
          annotations:
            sandbox.muster.dev/run-for: 5s
        spec:
          containers:
            - name: tensorflow
              image: busybox:1.37
              command: [sh, -c, 'echo "$TF_CONFIG"; sleep 5']
              resources:
                requests: {cpu: 100m}
    PS:
      template: &server
        spec:
          containers:
            - name: tensorflow
              image: busybox:1.37
              command: [sh, -c, 'echo "$TF_CONFIG"; sleep 3600']
              resources:
                requests: {cpu: 100m}
    Worker:
      replicas: 2
      restartPolicy: ExitCode
      template: *server
