{{- if .Values.readerRole.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "muster.clusterMetadata" (list . "muster-reader") }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes, namespaces, events, limitranges, resourcequotas], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, volumeattachments], verbs: [list]}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates, deviceclasses, resourceslices]
    verbs: [list]
  - apiGroups: [batch.scheduler.tencent.com, scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
  - {apiGroups: [scheduling.run.ai, scheduling.k8s.io], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [scheduler.grove.io], resources: [podgangs], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [workloads], verbs: [list]}
  - {apiGroups: [kai.scheduler], resources: [topologies], verbs: [list]}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list]}
  - {apiGroups: [muster.dev], resources: [queues], verbs: [list, watch]}
  - {apiGroups: [muster.dev], resources: [gangruns, dailyusages], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list]}
  - {apiGroups: [fedlearner.k8s.io], resources: [flapps], verbs: [get, list]}
  - {apiGroups: [muster.dev], resources: [flavors, nodebookings], verbs: [list]}
  - {apiGroups: [flux-framework.org], resources: [hyperqueues], verbs: [get, list]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs], verbs: [get, list]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs, trainingruntimes, clustertrainingruntimes], verbs: [list]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: [list]}
  - {apiGroups: [kubeflow.org], resources: [mpijobs], verbs: [list]}
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [list]}
  {{- range .Values.ownerKinds }}
  - {apiGroups: [{{ dir .apiVersion | quote }}], resources: [{{ quote .plural }}], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "muster.clusterMetadata" (list . "muster-editor") }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
  - apiGroups: [batch.scheduler.tencent.com, scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [patch, delete]
  - {apiGroups: [scheduling.run.ai, scheduling.k8s.io], resources: [podgroups], verbs: [patch, delete]}
  - {apiGroups: [scheduler.grove.io], resources: [podgangs], verbs: [patch, delete]}
  - {apiGroups: [batch], resources: [jobs], verbs: [patch, delete]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [patch, delete]}
  - {apiGroups: [fedlearner.k8s.io], resources: [flapps], verbs: [patch, delete]}
  - {apiGroups: [flux-framework.org], resources: [hyperqueues], verbs: [patch, delete]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, mpijobs], verbs: [patch, delete]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [patch, delete]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [patch, delete]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [patch, delete]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: [patch, delete]}
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [patch, delete]}
  {{- range .Values.ownerKinds }}
  - {apiGroups: [{{ dir .apiVersion | quote }}], resources: [{{ quote .plural }}], verbs: [patch, delete]}
  {{- end }}
{{- end }}
