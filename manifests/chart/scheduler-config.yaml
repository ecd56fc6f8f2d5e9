apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {qps: 500, burst: 1000}
leaderElection:
  leaderElect: true
  resourceName: muster-kube-scheduler
  resourceNamespace: {{ .Release.Namespace | quote }}
  retryPeriod: 500ms
# Without nominations, a member finds its planned node only if every node is offered.
percentageOfNodesToScore: {{ ternary 100 10 (has "--no-nominations" .Values.extraArgs) }}
podMaxBackoffSeconds: 2
profiles:
  - schedulerName: {{ .Values.schedulerName | quote }}
extenders:
  - urlPrefix: {{ if .Values.hostNetwork }}https{{ else }}http{{ end }}://127.0.0.1:{{ (include "muster.ports" . | fromYaml).extender }}
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    weight: 2
    httpTimeout: 90s
    nodeCacheCapable: true
    ignorable: false
