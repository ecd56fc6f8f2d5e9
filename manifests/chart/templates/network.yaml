{{- if not .Values.attached.user }}
{{- /* Ports go by number, because Kubernetes before 1.33 does not find a sidecar's by name. */}}
{{- $targets := include "muster.ports" . | fromYaml }}
{{- $ports := dict "metrics" 9090 }}
{{- if .Values.webhooks.enabled }}{{ $_ := set $ports "webhooks" 443 }}{{ end }}
{{- if .Values.pairing.enabled }}{{ $_ := set $ports "pairing" 8080 }}{{ end }}
{{- range $name, $port := $ports }}
---
apiVersion: v1
kind: Service
{{ include "muster.metadata" (list $ (printf "muster-%s" $name)) }}
    app.kubernetes.io/component: {{ $name }}
spec:
  selector: {{- include "muster.selector" $ | nindent 4 }}
  ports:
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ get $targets $name }}}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "muster.metadata" (list . "muster") }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: muster
      app.kubernetes.io/component: metrics
  endpoints:
    - {port: metrics, interval: {{ .Values.serviceMonitor.interval | quote }}}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "muster.metadata" (list . "muster") }}
spec:
  podSelector:
    matchLabels: {{- include "muster.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- if .Values.webhooks.enabled }}
    # A selector cannot name the API server.
    - ports: [{port: {{ $targets.webhooks }}}]
    {{- end }}
    {{- range $name := list "metrics" "pairing" }}
    {{- with index $.Values.networkPolicy (printf "%sFrom" $name) }}
    - ports: [{port: {{ get $targets $name }}}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
