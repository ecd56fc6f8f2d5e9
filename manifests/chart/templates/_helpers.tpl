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

{{/* No image has a provider's suffix, as in v1.32.3-eks-4096722, and none lacks the patch number, as in v1.35. */}}
{{- define "muster.schedulerImage" -}}
{{- $image := .Values.scheduler.image -}}
{{- $cluster := semver .Capabilities.KubeVersion.Version -}}
{{- $version := printf "v%d.%d.%d" $cluster.Major $cluster.Minor $cluster.Patch -}}
image: {{ printf "%s:%s" $image.repository ($image.tag | default $version) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* What Muster's pods have in common. The cluster's own scheduler places them, so they never need Muster. */}}
{{- define "muster.pod" -}}
schedulerName: default-scheduler
{{- $security := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- /* OpenShift assigns the IDs and refuses others. Elsewhere kube-scheduler's image needs them, since it names root. */}}
{{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
{{- $security = merge $security (dict "runAsUser" 65532 "runAsGroup" 65532 "fsGroup" 65532) }}
{{- end }}
{{- range $key, $value := .Values.podSecurityContext }}
{{- $_ := set $security $key $value }}
{{- end }}
securityContext: {{- toYaml $security | nindent 2 }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with index $.Values $key }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* The pod's ports by name. The defaults are for an upgrade with --reuse-values from a release without these values. */}}
{{- define "muster.ports" -}}
extender: {{ (.Values.ports).extender | default 8888 }}
metrics: {{ (.Values.ports).metrics | default 9090 }}
dashboard: {{ (.Values.ports).dashboard | default 9091 }}
pairing: {{ (.Values.ports).pairing | default 8080 }}
webhooks: {{ .Values.webhooks.port | default 9443 }}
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
{{- if .Values.hostNetwork }}
{{- $tls := dict "caFile" "/etc/muster/extender/ca.crt" "certFile" "/etc/muster/extender/tls.crt" "keyFile" "/etc/muster/extender/tls.key" }}
{{- $_ := merge (first $config.extenders) (dict "enableHTTPS" true "tlsConfig" $tls) }}
{{- end }}
{{- mergeOverwrite $config (deepCopy .Values.scheduler.config) | toYaml -}}
{{- end }}
