# One party of a federated job: a parameter server and two workers, started together or not at all.
# It needs no peer as it stands. To pair it, set `pair: true` on Worker, fill in peerSpecs, and run
# `muster serve --pairing-listen`. The sandbox annotation ends the simulated workers; real nodes ignore it.
apiVersion: fedlearner.k8s.io/v1alpha1
kind: FLApp
metadata:
  name: click-model
spec:
  role: Leader
  peerSpecs: {}
  #  Follower:
  #    peerURL: pairing.partner.example:8100
  backoffLimit: 3
  activeDeadlineSeconds: 3600
  ttlSecondsAfterFinished: 600
  flReplicaSpecs:
    PS:
      replicas: 1
      template:
        spec:
          containers:
            - name: tensorflow
              image: busybox:1.37
              command: [sleep, "3600"]
              resources:
                requests: {cpu: 100m}
    Worker:
      replicas: 2
      pair: false
      restartPolicy: ExitCode
      chiefResources:
        requests: {cpu: 200m}
      template:
        metadata:
          annotations:
            sandbox.muster.dev/run-for: 5s
        spec:
          containers:
            - name: tensorflow
              image: busybox:1.37
              command: [sh, -c, 'echo "$WORKER_ID in $CLUSTER_SPEC"; sleep 5']
              resources:
                requests: {cpu: 100m}
