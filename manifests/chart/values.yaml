# Muster's image. The tag defaults to the chart's appVersion.
image:
  repository: muster
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Each replica is a Muster with a kube-scheduler beside it. One of them schedules at a time.
replicas: 2

# What pods put in spec.schedulerName.
schedulerName: muster

# Where the probes, the metrics, the webhooks and the pairing listen. Use "::" if pods' first address is IPv6.
listenAddress: 0.0.0.0

# Puts the pods on their nodes' network, for an API server that cannot reach pod addresses. Each then needs its own node.
hostNetwork: false

# The ports in the pod, which with hostNetwork must be free on the node. The Services keep their own.
ports: {extender: 8888, metrics: 9090, dashboard: 9091, pairing: 8080}

# The longest that one attempt to start a gang holds room, whatever its maxScheduleTime. Empty means 15m.
maxScheduleTime: ""

# Makes a gang of every parallel Job, JobSet, TrainJob, LeaderWorkerSet replica, RayCluster, MPIJob and SparkApplication,
# except where it or its Namespace has the annotation muster.dev/gang: "false". Without it, they need "true".
autoGangs: false

# Further kinds to derive gangs from, as docs/jobs.md describes them. Muster gets the right to read each.
ownerKinds: []

# More arguments for `muster serve`, such as --adopt=volcano or --log-format=json.
extraArgs: []

resources:
  requests: {cpu: 100m, memory: 128Mi}

scheduler:
  # The tag defaults to the cluster's version, so run `helm upgrade` after upgrading the cluster.
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: ""
    pullPolicy: IfNotPresent
  # Merged into the KubeSchedulerConfiguration. A list replaces the chart's.
  config: {}
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}

crds:
  # Installs the CRDs that are absent, and upgrades those that this release installed. Uninstalling keeps them.
  install: true

workloads:
  # Runs FLApps, Hyperqueues, PyTorchJobs and TFJobs. That takes the right to make pods and Secrets in any namespace.
  enabled: true
  # The kinds whose CRDs are installed if absent. Leave out any that another operator will bring later.
  crds: [FLApp, Hyperqueue, PyTorchJob, TFJob]
  # Kinds to run although their CRDs are another operator's. Stop that operator first.
  takeOver: []

webhooks:
  enabled: true
  # The port in the pod. A firewall must let the API server reach it; that of a private GKE cluster allows 10250.
  port: 9443

autoscalers:
  # For cluster-autoscaler: a gang that lacks only nodes asks for them in one ProvisioningRequest of this class, such as
  # best-effort-atomic-scale-up.autoscaling.x-k8s.io.
  provisioningClass: ""
  # The parameters of those requests, as strings.
  provisioningParameters: {}
  # For Karpenter: keeps pods that wait for quota or their turn from showing as Unschedulable.
  hideWaitingPods: false
  # Annotates members, and the nodes that gangs collect, so that no autoscaler removes them. That takes the right to patch nodes.
  marks: true

# FLApp pairing with other parties, behind the Service muster-pairing.
pairing:
  enabled: false
  # The namespaces whose FLApps pair, or "*". The default is Muster's own.
  namespaces: []
  # A Secret with tls.crt, tls.key and ca.crt. With it, pairing requires mutual TLS.
  tlsSecret: ""

dashboard:
  # The page shows names from every namespace. By default only `kubectl port-forward` to port 9091 reaches it.
  onMetricsPort: false

readerRole:
  # The ClusterRoles muster-reader, for `muster queue`, `history` and the other commands that read, and muster-editor,
  # which adds what `hold`, `release`, `priority` and `cancel` write. They are bound to nobody.
  enabled: false

serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s

networkPolicy:
  enabled: false
  # NetworkPolicyPeers that may reach the metrics and the pairing. With none, nobody may.
  metricsFrom: []
  pairingFrom: []

podDisruptionBudget:
  enabled: true

flowSchema:
  # Puts the requests for Muster's Leases in the API server's priority level leader-election.
  enabled: true

# The default is a class named muster, with the highest priority that is not the system's.
priorityClassName: ""
# Merged into the pods' securityContext. The user and group are 65532, except on OpenShift, which assigns them.
podSecurityContext: {}
podAnnotations: {}
podLabels: {}
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
# The default prefers to keep the replicas on different nodes.
affinity: {}

cleanup:
  # How long `helm uninstall` waits for the Job that takes Muster's gates, finalizers and marks off pods and nodes.
  timeoutSeconds: 60

attached:
  # For Muster beside the cluster's own kube-scheduler: the user that it runs as. No Deployment is installed then.
  user: ""

# Renders the plain bundle: with its Namespace, and without hooks or the CRDs that other operators may own.
bundle: false
