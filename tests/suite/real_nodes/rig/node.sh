#!/usr/bin/env bash
# node.sh FOLDER INDEX COUNT: boots node-INDEX of COUNT, from the control plane's host. Killing it is a power cut.
# FOLDER has the kubeconfig and the images, and keeps the node's disk from one boot to the next.
set -euo pipefail
rig=$(dirname "$0")
# shellcheck source=tests/suite/real_nodes/rig/confine.sh
source "$rig/confine.sh"

readonly folder=$1 count=$3
declare -ri index=$2
readonly name=node-$index address=10.200.0.$((10 + index))
readonly disk=$folder/$name

if [[ ${4:-} != --inside ]]; then
  remove_cgroup "/sys/fs/cgroup/$name"
  if [[ -e /run/netns/$name ]]; then
    ip link delete "$name"
    ip netns delete "$name"
  fi
  ip netns add "$name"
  ip link add "$name" type veth peer name eth0 address "02:00:00:00:00:1$index" netns "$name"
  ip link set "$name" master nodes up
  ip route replace "10.244.$index.0/24" via "$address"
  mkdir "/sys/fs/cgroup/$name"
  echo $$ >"/sys/fs/cgroup/$name/cgroup.procs"
  exec nsenter --net="/run/netns/$name" unshare "${NAMESPACES[@]}" tini -- bash "$0" "$@" --inside
fi

confine "$disk" "$folder"
mount --make-rshared /
hostname "$name"
ip address add "$address/24" dev eth0
ip link set eth0 up
# The control plane's host has no route out.
ip route add default via 10.200.0.1
for ((other = 0; other < count; other++)); do
  ((other == index)) || ip route add "10.244.$other.0/24" via "10.200.0.$((10 + other))"
done
echo 1 >/proc/sys/net/ipv4/ip_forward

mkdir -p /var/lib/{cni-config,static-pods}
cat >/var/lib/cni-config/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.244.$index.0/24", "dataDir": "/run/cni-addresses"}
}]}
END
sed "s|@CNI@|$(dirname "$(command -v host-local)")|" "$rig/containerd.toml" >/run/containerd.toml

containerd --config /run/containerd.toml &>>/var/log/containerd.log &
kube-proxy --kubeconfig "$folder/kubeconfig" --proxy-mode nftables --cluster-cidr 10.244.0.0/16 --oom-score-adj 0 \
  --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 \
  &>>/var/log/kube-proxy.log &
if [[ ! -e /var/lib/imported ]]; then
  until [[ -S /run/containerd/containerd.sock ]]; do sleep 0.05; done
  ctr --namespace k8s.io images import "$folder/images.tar"
  touch /var/lib/imported
fi
# It exits if containerd is not serving yet, and is started again as systemd would.
until kubelet --config "$rig/kubelet.yaml" --kubeconfig "$folder/kubeconfig" --node-ip "$address"; do
  sleep 0.5
done &>>/var/log/kubelet.log &
wait -n
