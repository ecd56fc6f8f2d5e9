{{- /* Muster fills these in. As they come with the install it needs no right to create them, and they go with it. */ -}}
{{- if .Values.webhooks.enabled }}
apiVersion: v1
kind: Secret
{{ include "muster.metadata" (list . "muster-webhooks") }}
type: Opaque
{{- range $kind := list "MutatingWebhookConfiguration" "ValidatingWebhookConfiguration" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}
{{ include "muster.clusterMetadata" (list $ "muster-webhooks") }}
{{- end }}
{{- end }}
