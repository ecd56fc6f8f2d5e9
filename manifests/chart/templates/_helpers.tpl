{{/* A cluster has one Muster, so its objects have fixed names. */}}

{{- define "muster.selector" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/component: scheduler
{{- end }}

{{- define "muster.labels" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The metadata of an object in Muster's namespace. It takes (list $ NAME). */}}
{{- define "muster.metadata" -}}
{{- $ := index . 0 -}}
metadata:
  name: {{ index . 1 }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "muster.labels" $ | nindent 4 }}
{{- end }}

{{/* The same for one that has no namespace. */}}
{{- define "muster.clusterMetadata" -}}
metadata:
  name: {{ index . 1 }}
  labels: {{- include "muster.labels" (index . 0) | nindent 4 }}
{{- end }}

{{- define "muster.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Providers add a suffix to the cluster's version, as in v1.32.3-eks-4096722, that no image has. */}}
{{- define "muster.schedulerImage" -}}
{{- $image := .Values.scheduler.image -}}
{{- $version := regexFind "^v[0-9]+\\.[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version -}}
image: {{ printf "%s:%s" $image.repository ($image.tag | default $version) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* What Muster's pods have in common. The cluster's own scheduler places them, so they never need Muster. */}}
{{- define "muster.pod" -}}
schedulerName: default-scheduler
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with index $.Values $key }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "muster.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* A pod that is going keeps serving until the webhooks' Service has dropped it. Kubernetes 1.29 has no sleep action. */}}
{{- define "muster.linger" -}}
{{- if and .Values.webhooks.enabled (not .Values.bundle) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
          lifecycle:
            preStop: {sleep: {seconds: 3}}
{{- end }}
{{- end }}

{{/* What `muster scheduler-config` prints, with scheduler.config merged in. */}}
{{- define "muster.schedulerConfig" -}}
{{- $config := tpl (.Files.Get "scheduler-config.yaml") . | fromYaml -}}
{{- mergeOverwrite $config (deepCopy .Values.scheduler.config) | toYaml -}}
{{- end }}
