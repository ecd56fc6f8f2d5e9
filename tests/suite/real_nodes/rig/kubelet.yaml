apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
staticPodPath: /var/lib/static-pods
volumePluginDir: /var/lib/volume-plugins
clusterDNS: [10.200.0.1]
clusterDomain: cluster.local
resolvConf: ""
# Only the test's own network reaches it.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
# Frequent heartbeats, so that a lost node is soon noticed. These also bound the requests, which a busy machine delays.
nodeLeaseDurationSeconds: 8
nodeStatusUpdateFrequency: 5s

# It changes no setting of the machine, needs no cgroup controller, and does not mind a full disk.
protectKernelDefaults: true
oomScoreAdj: 0
maxOpenFiles: 1024
makeIPTablesUtilChains: false
failSwapOn: false
cgroupsPerQOS: false
enforceNodeAllocatable: []
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 0%, nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
