{{- if not .Values.attached.user }}
{{- if eq .Values.schedulerName "default-scheduler" }}
{{- fail "schedulerName: a second kube-scheduler cannot be default-scheduler; to use the cluster's own, set attached.user" }}
{{- end }}
{{- if and (not .Values.workloads.enabled) (or .Values.pairing.enabled .Values.workloads.takeOver) }}
{{- fail "pairing.enabled and workloads.takeOver need workloads.enabled" }}
{{- end }}
{{- $host := eq .Values.listenAddress "::" | ternary "[::]" .Values.listenAddress }}
{{- $pairingSecret := and .Values.pairing.enabled .Values.pairing.tlsSecret }}
{{- $ports := include "muster.ports" . | fromYaml }}
{{- $taken := dict }}
{{- $inUse := dict "extender" true "metrics" true "dashboard" (not .Values.dashboard.onMetricsPort) "pairing" .Values.pairing.enabled "webhooks" .Values.webhooks.enabled }}
{{- range $name, $port := $ports }}
{{- if get $inUse $name }}
{{- $value := eq $name "webhooks" | ternary "webhooks.port" (printf "ports.%s" $name) }}
{{- with get $taken (toString $port) }}
{{- fail (printf "%s and %s are both %v" . $value $port) }}
{{- end }}
{{- $_ := set $taken (toString $port) $value }}
{{- end }}
{{- end }}
{{- $extenderTls := dict }}
{{- if .Values.hostNetwork }}
{{- $extenderTls = (lookup "v1" "Secret" .Release.Namespace "muster-extender").data }}
{{- if not $extenderTls }}
{{- $authority := genCA "muster-extender" 36500 }}
{{- $pair := genSignedCert "muster" (list "127.0.0.1") nil 36500 $authority }}
{{- $extenderTls = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- end }}
# Every process on a node shares its loopback, so there the two containers call each other over mutual TLS.
apiVersion: v1
kind: Secret
{{ include "muster.metadata" (list . "muster-extender") }}
type: kubernetes.io/tls
data: {{- toYaml $extenderTls | nindent 2 }}
---
{{- end }}
{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "muster.clusterMetadata" (list . "muster") }}
value: 1000000000
description: Keeps Muster from being evicted for the pods that it schedules.
{{- end }}
---
apiVersion: v1
kind: ConfigMap
{{ include "muster.metadata" (list . "muster-kube-scheduler") }}
data:
  config.yaml: |
    {{- include "muster.schedulerConfig" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "muster.metadata" (list . "muster") }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if .Values.hostNetwork }}
    # There may be no node whose ports are free for one more pod.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {{- include "muster.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "muster.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/scheduler-config: {{ include "muster.schedulerConfig" . | sha256sum | quote }}
        {{- if .Values.hostNetwork }}
        checksum/extender-ca: {{ get $extenderTls "ca.crt" | sha256sum | quote }}
        {{- end }}
        kubectl.kubernetes.io/default-container: muster
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "muster.pod" . | nindent 6 }}
      serviceAccountName: muster
      priorityClassName: {{ .Values.priorityClassName | default "muster" }}
      terminationGracePeriodSeconds: 40
      {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "muster.selector" . | fromYaml)) }}
      {{- $preferred := dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "podAffinityTerm" $apart)) }}
      {{- $affinity := deepCopy (.Values.affinity | default (dict "podAntiAffinity" $preferred)) }}
      {{- if .Values.hostNetwork }}
      {{- /* An older kube-scheduler does not see the host ports of a sidecar. */}}
      {{- $key := "requiredDuringSchedulingIgnoredDuringExecution" }}
      {{- $required := append (dig "podAntiAffinity" $key list $affinity) $apart }}
      {{- $affinity = mergeOverwrite $affinity (dict "podAntiAffinity" (dict $key $required)) }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      affinity: {{- toYaml $affinity | nindent 8 }}
      # As a sidecar, Muster is ready before its kube-scheduler starts, and stops after it.
      initContainers:
        - name: muster
          restartPolicy: Always
          {{- include "muster.image" . | nindent 10 }}
          args:
            - serve
            - --wait-for-api-server
            - --listen=127.0.0.1:{{ $ports.extender }}
            - --metrics-listen={{ $host }}:{{ $ports.metrics }}
            {{- if not .Values.dashboard.onMetricsPort }}
            - --dashboard-listen=127.0.0.1:{{ $ports.dashboard }}
            {{- end }}
            {{- if .Values.hostNetwork }}
            - --extender-tls-cert=/etc/muster/extender/tls.crt
            - --extender-tls-key=/etc/muster/extender/tls.key
            - --extender-client-ca=/etc/muster/extender/ca.crt
            {{- end }}
            - --scheduler-name={{ .Values.schedulerName }}
            {{- with .Values.maxScheduleTime }}
            - --max-schedule-time={{ . }}
            {{- end }}
            {{- with (.Values.autoscalers).provisioningClass }}
            - --provisioning-class={{ . }}
            {{- range $key, $value := $.Values.autoscalers.provisioningParameters }}
            - {{ printf "--provisioning-parameter=%s=%s" $key $value | quote }}
            {{- end }}
            {{- end }}
            {{- if (.Values.autoscalers).hideWaitingPods }}
            - --hide-waiting-pods
            {{- end }}
            {{- if eq (toString (.Values.autoscalers).marks) "false" }}
            - --no-autoscaler-marks
            {{- end }}
            {{- if .Values.autoGangs }}
            - --auto-gangs
            {{- end }}
            {{- range .Values.ownerKinds }}
            - {{ toJson . | printf "--owner-kind=%s" | quote }}
            {{- end }}
            {{- if .Values.webhooks.enabled }}
            - --webhook-listen={{ $host }}:{{ $ports.webhooks }}
            - --webhook-service=muster-webhooks:443
            {{- end }}
            {{- if not .Values.workloads.enabled }}
            - --no-workloads
            {{- end }}
            {{- with .Values.workloads.takeOver }}
            - --workloads={{ join "," . }}
            {{- end }}
            {{- if .Values.pairing.enabled }}
            - --pairing-listen={{ $host }}:{{ $ports.pairing }}
            {{- with .Values.pairing.namespaces }}
            - --pairing-namespaces={{ join "," . }}
            {{- end }}
            {{- end }}
            {{- if $pairingSecret }}
            - --pairing-tls-cert=/etc/muster/pairing/tls.crt
            - --pairing-tls-key=/etc/muster/pairing/tls.key
            - --pairing-tls-ca=/etc/muster/pairing/ca.crt
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $ports.metrics }}}
            {{- if .Values.webhooks.enabled }}
            - {name: webhooks, containerPort: {{ $ports.webhooks }}}
            {{- end }}
            {{- if .Values.pairing.enabled }}
            - {name: pairing, containerPort: {{ $ports.pairing }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /readyz, port: {{ $ports.metrics }}}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /healthz, port: {{ $ports.metrics }}}
            timeoutSeconds: 5
            # A Muster that hangs will not drain, and the kubelet stops nothing else in the pod while it waits for that.
            terminationGracePeriodSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: {{ $ports.metrics }}}
            periodSeconds: 5
            timeoutSeconds: 3
          {{- include "muster.linger" . }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- include "muster.confined" . | nindent 10 }}
          {{- if or $pairingSecret .Values.hostNetwork }}
          volumeMounts:
            {{- if $pairingSecret }}
            - {name: pairing, mountPath: /etc/muster/pairing, readOnly: true}
            {{- end }}
            {{- if .Values.hostNetwork }}
            - {name: extender, mountPath: /etc/muster/extender, readOnly: true}
            {{- end }}
          {{- end }}
      containers:
        - name: kube-scheduler
          {{- include "muster.schedulerImage" . | nindent 10 }}
          command: [kube-scheduler]
          args:
            - --config=/etc/kube-scheduler/config.yaml
            - --secure-port=0
            {{- range .Values.scheduler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          # This probes Muster: a kube-scheduler whose Muster is down must give up its Lease to the other replica.
          livenessProbe:
            httpGet: {path: /healthz, port: {{ $ports.metrics }}}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 4
          {{- include "muster.linger" . }}
          resources: {{- toYaml .Values.scheduler.resources | nindent 12 }}
          {{- include "muster.confined" . | nindent 10 }}
          volumeMounts:
            - {name: scheduler-config, mountPath: /etc/kube-scheduler, readOnly: true}
            {{- if .Values.hostNetwork }}
            - {name: extender, mountPath: /etc/muster/extender, readOnly: true}
            {{- end }}
      volumes:
        - name: scheduler-config
          configMap: {name: muster-kube-scheduler}
        {{- if .Values.hostNetwork }}
        - name: extender
          secret: {secretName: muster-extender}
        {{- end }}
        {{- if $pairingSecret }}
        - name: pairing
          secret: {secretName: {{ $pairingSecret | quote }}}
        {{- end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "muster.metadata" (list . "muster") }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "muster.selector" . | nindent 6 }}
{{- end }}
{{- end }}
