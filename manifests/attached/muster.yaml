# A static pod for each control-plane node, at /etc/kubernetes/manifests/muster.yaml. The kubelet starts it without any
# scheduler, which matters because the cluster's scheduler places nothing while its Muster is down.
apiVersion: v1
kind: Pod
metadata:
  name: muster
  namespace: kube-system
  labels:
    app.kubernetes.io/name: muster
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: muster
      image: muster:0.1.0
      args:
        - serve
        - --wait-for-api-server
        - --kubeconfig=/etc/kubernetes/muster/kubeconfig
        - --scheduler-name=default-scheduler
        - --listen=127.0.0.1:8888
        - --metrics-listen=127.0.0.1:9090
        # Every pod on the host's network shares this loopback, so it is no protection here.
        - --extender-tls-cert=/etc/kubernetes/muster/muster.crt
        - --extender-tls-key=/etc/kubernetes/muster/muster.key
        - --extender-client-ca=/etc/kubernetes/muster/ca.crt
        # Each API server calls the Muster on its own node.
        - --webhook-listen=127.0.0.1:9443
        - --webhook-url=https://127.0.0.1:9443
      startupProbe:
        httpGet: {host: 127.0.0.1, path: /healthz, port: 9090}
        periodSeconds: 2
        failureThreshold: 60
      livenessProbe:
        httpGet: {host: 127.0.0.1, path: /healthz, port: 9090}
        timeoutSeconds: 5
      resources:
        requests: {cpu: 100m, memory: 128Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: files, mountPath: /etc/kubernetes/muster, readOnly: true}
  volumes:
    - name: files
      hostPath: {path: /etc/kubernetes/muster, type: Directory}
