{{- /* It runs after the rest is deleted, when Muster has lost the right to put a gate or a finalizer on another pod. */ -}}
{{- define "muster.cleanupHook" }}
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-weight: {{ quote . }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
{{- if not .Values.bundle }}
{{- /* The replicas lose their rights before they can free their Leases. As hooks these are deleted, and need no image. */}}
{{- range $name := list "muster" "muster-kube-scheduler" }}
apiVersion: coordination.k8s.io/v1
kind: Lease
{{ include "muster.metadata" (list $ $name) }}
{{- include "muster.cleanupHook" -1 }}
---
{{- end }}
apiVersion: v1
kind: ServiceAccount
{{ include "muster.metadata" (list . "muster-cleanup") }}
{{- include "muster.cleanupHook" 0 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "muster.clusterMetadata" (list . "muster-cleanup") }}
{{- include "muster.cleanupHook" 0 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, patch]}
  # For what Muster has told node autoscalers, also under earlier values.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [list, delete]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list, delete]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [muster-webhooks]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "muster.clusterMetadata" (list . "muster-cleanup") }}
{{- include "muster.cleanupHook" 0 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-cleanup}
subjects:
  - {kind: ServiceAccount, name: muster-cleanup, namespace: {{ .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
{{ include "muster.metadata" (list . "muster-cleanup") }}
{{- include "muster.cleanupHook" 1 }}
spec:
  backoffLimit: 3
  # A pod that cannot pull its image never fails by itself.
  activeDeadlineSeconds: {{ (.Values.cleanup).timeoutSeconds | default 60 }}
  template:
    spec:
      {{- include "muster.pod" . | nindent 6 }}
      serviceAccountName: muster-cleanup
      restartPolicy: Never
      containers:
        - name: cleanup
          {{- include "muster.image" . | nindent 10 }}
          args: [cleanup]
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- include "muster.confined" . | nindent 10 }}
{{- end }}
