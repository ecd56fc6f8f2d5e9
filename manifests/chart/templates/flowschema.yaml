{{- /* An upgrade with --reuse-values from a release without this value gets the default too. */}}
{{- if ne (toString (.Values.flowSchema).enabled) "false" }}
# The Leases get the API priority of the control plane's own, so that a flood of other requests cannot end a term.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "muster.clusterMetadata" (list . "muster-leader-election") }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        {{- if .Values.attached.user }}
        - {kind: User, user: {name: {{ .Values.attached.user | quote }}}}
        {{- else }}
        - {kind: ServiceAccount, serviceAccount: {name: muster, namespace: {{ .Release.Namespace | quote }}}}
        {{- end }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update, patch]
          namespaces: [{{ .Release.Namespace | quote }}]
{{- end }}
