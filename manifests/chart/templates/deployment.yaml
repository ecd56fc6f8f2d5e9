{{- if not .Values.attached.user }}
{{- if eq .Values.schedulerName "default-scheduler" }}
{{- fail "schedulerName: a second kube-scheduler cannot be default-scheduler; to use the cluster's own, set attached.user" }}
{{- end }}
{{- if and (not .Values.workloads.enabled) (or .Values.pairing.enabled .Values.workloads.takeOver) }}
{{- fail "pairing.enabled and workloads.takeOver need workloads.enabled" }}
{{- end }}
{{- $host := eq .Values.listenAddress "::" | ternary "[::]" .Values.listenAddress }}
{{- $pairingSecret := and .Values.pairing.enabled .Values.pairing.tlsSecret }}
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
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "muster.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "muster.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/scheduler-config: {{ include "muster.schedulerConfig" . | sha256sum | quote }}
        kubectl.kubernetes.io/default-container: muster
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "muster.pod" . | nindent 6 }}
      serviceAccountName: muster
      priorityClassName: {{ .Values.priorityClassName | default "muster" }}
      terminationGracePeriodSeconds: 40
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "muster.selector" . | nindent 20 }}
        {{- end }}
      containers:
        - name: muster
          {{- include "muster.image" . | nindent 10 }}
          args:
            - serve
            - --wait-for-api-server
            - --listen=127.0.0.1:8888
            - --metrics-listen={{ $host }}:9090
            {{- if not .Values.dashboard.onMetricsPort }}
            - --dashboard-listen=127.0.0.1:9091
            {{- end }}
            - --scheduler-name={{ .Values.schedulerName }}
            {{- with .Values.maxScheduleTime }}
            - --max-schedule-time={{ . }}
            {{- end }}
            {{- if .Values.webhooks.enabled }}
            - --webhook-listen={{ $host }}:9443
            - --webhook-service=muster-webhooks:443
            {{- end }}
            {{- if not .Values.workloads.enabled }}
            - --no-workloads
            {{- end }}
            {{- with .Values.workloads.takeOver }}
            - --workloads={{ join "," . }}
            {{- end }}
            {{- if .Values.pairing.enabled }}
            - --pairing-listen={{ $host }}:8080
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
            - {name: metrics, containerPort: 9090}
            {{- if .Values.webhooks.enabled }}
            - {name: webhooks, containerPort: 9443}
            {{- end }}
            {{- if .Values.pairing.enabled }}
            - {name: pairing, containerPort: 8080}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: 9090}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: 9090}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: 9090}
            periodSeconds: 5
            timeoutSeconds: 3
          {{- include "muster.linger" . }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- include "muster.confined" . | nindent 10 }}
          {{- if $pairingSecret }}
          volumeMounts:
            - {name: pairing, mountPath: /etc/muster/pairing, readOnly: true}
          {{- end }}
        - name: kube-scheduler
          {{- include "muster.schedulerImage" . | nindent 10 }}
          command: [kube-scheduler]
          args:
            - --config=/etc/kube-scheduler/config.yaml
            - --secure-port=0
            {{- range .Values.scheduler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          # These probe Muster: a kube-scheduler whose Muster is down must give up its Lease to the other replica.
          startupProbe:
            httpGet: {path: /healthz, port: 9090}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: 9090}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 4
          {{- include "muster.linger" . }}
          resources: {{- toYaml .Values.scheduler.resources | nindent 12 }}
          {{- include "muster.confined" . | nindent 10 }}
          volumeMounts:
            - {name: scheduler-config, mountPath: /etc/kube-scheduler, readOnly: true}
      volumes:
        - name: scheduler-config
          configMap: {name: muster-kube-scheduler}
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
