{{- $all := .Files.Get "permissions.yaml" | fromYaml }}
{{- $cluster := concat $all.scheduling.cluster $all.claims.cluster $all.owners.cluster $all.records.cluster }}
{{- $namespace := concat $all.scheduling.namespace $all.records.namespace }}
{{- range .Values.ownerKinds }}
{{- $rule := dict "apiGroups" (list (dir .apiVersion)) "resources" (list .plural) "verbs" (list "get" "list" "watch") }}
{{- $cluster = append $cluster $rule }}
{{- end }}
{{- range $feature := list "webhooks" "workloads" }}
{{- if (index $.Values $feature).enabled }}
{{- $cluster = concat $cluster (index $all $feature).cluster }}
{{- $namespace = concat $namespace (index $all $feature).namespace }}
{{- end }}
{{- end }}
{{- if ne (toString (.Values.autoscalers).marks) "false" }}
{{- $cluster = concat $cluster $all.marks.cluster }}
{{- end }}
{{- if (.Values.autoscalers).provisioningClass }}
{{- $cluster = concat $cluster $all.provisioning.cluster }}
{{- end }}
{{- $subject := dict "kind" "ServiceAccount" "name" "muster" "namespace" .Release.Namespace }}
{{- $roles := dict "muster" "muster" }}
{{- if .Values.attached.user }}
{{- $subject = dict "apiGroup" "rbac.authorization.k8s.io" "kind" "User" "name" .Values.attached.user }}
{{- else }}
{{- /* kube-scheduler gets the cluster's own roles for it, which follow the cluster's version. */}}
{{- $_ := set $roles "muster-kube-scheduler" "system:kube-scheduler" }}
{{- $_ := set $roles "muster-volume-scheduler" "system:volume-scheduler" }}
{{- $lease := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "get" "update") }}
{{- $namespace = append $namespace (set $lease "resourceNames" (list "muster-kube-scheduler")) }}
apiVersion: v1
kind: ServiceAccount
{{ include "muster.metadata" (list . "muster") }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "muster.clusterMetadata" (list . "muster") }}
rules: {{- toYaml $cluster | nindent 2 }}
{{- range $name, $role := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "muster.clusterMetadata" (list $ $name) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role | quote }}}
subjects: {{- toYaml (list $subject) | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "muster.metadata" (list . "muster") }}
rules: {{- toYaml $namespace | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "muster.metadata" (list . "muster") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster}
subjects: {{- toYaml (list $subject) | nindent 2 }}
