{{- /*
They are templates, and not in crds/, so that an upgrade updates them. One that exists is rendered only if this release
installed it. `helm template` and `kubectl apply` cannot look, so the bundle has no kind that another operator may own.
*/ -}}
{{- $workloads := list "FLApp" "Hyperqueue" "PyTorchJob" "TFJob" }}
{{- $wanted := ternary .Values.workloads.crds list (and .Values.workloads.enabled (not .Values.bundle)) }}
{{- range $text := regexSplit "(?m)^---$" (.Files.Get "crds.yaml") -1 }}
{{- $crd := fromYaml $text }}
{{- if and $.Values.crds.install $crd.spec }}
{{- $kind := $crd.spec.names.kind }}
{{- if or (not (has $kind $workloads)) (has $kind $wanted) }}
{{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $notes := dig "metadata" "annotations" dict $live }}
{{- $owner := printf "%s/%s" (get $notes "meta.helm.sh/release-namespace") (get $notes "meta.helm.sh/release-name") }}
{{- if or (not $live) (eq $owner (printf "%s/%s" $.Release.Namespace $.Release.Name)) }}
{{- if not $.Values.bundle }}
{{- $_ := merge $crd.metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
