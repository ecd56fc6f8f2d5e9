{{- if .Values.bundle }}
apiVersion: v1
kind: Namespace
{{ include "muster.clusterMetadata" (list . .Release.Namespace) }}
    pod-security.kubernetes.io/enforce: restricted
{{- end }}
