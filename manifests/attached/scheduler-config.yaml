# The cluster's own kube-scheduler, calling the Muster on its node. It is what this prints:
#
#   muster scheduler-config --scheduler-name default-scheduler --kubeconfig /etc/kubernetes/scheduler.conf \
#     --extender-url https://127.0.0.1:8888 --tls-ca /etc/kubernetes/muster/ca.crt \
#     --tls-cert /etc/kubernetes/muster/kube-scheduler.crt --tls-key /etc/kubernetes/muster/kube-scheduler.key
apiVersion: kubescheduler.config.k8s.io/v1
clientConnection:
  burst: 1000
  kubeconfig: /etc/kubernetes/scheduler.conf
  qps: 500
extenders:
- bindVerb: bind
  enableHTTPS: true
  filterVerb: filter
  httpTimeout: 90s
  ignorable: false
  nodeCacheCapable: true
  preemptVerb: preempt
  prioritizeVerb: prioritize
  tlsConfig:
    caFile: /etc/kubernetes/muster/ca.crt
    certFile: /etc/kubernetes/muster/kube-scheduler.crt
    keyFile: /etc/kubernetes/muster/kube-scheduler.key
  urlPrefix: https://127.0.0.1:8888
  weight: 2
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceName: kube-scheduler
  resourceNamespace: kube-system
  retryPeriod: 500ms
percentageOfNodesToScore: 10
podMaxBackoffSeconds: 2
profiles:
- schedulerName: default-scheduler
