# shellcheck shell=bash
# What the control plane's host and the nodes have in common.

# shellcheck disable=SC2034
readonly NAMESPACES=(--mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc)

# confine STATE WRITABLE: makes this mount namespace a host whose files are in STATE. Besides that it can write only to
# WRITABLE and to the settings of its own network.
confine() {
  local state=$1 writable=$2 setting
  mkdir -p "$state"/{lib,log,settings}
  mount --bind "$writable" "$writable"
  mount --bind "$state/lib" /var/lib
  mount --bind "$state/log" /var/log
  mount --types tmpfs tmpfs /run
  mount --types sysfs --read-only sysfs /sys
  mount --types cgroup2 cgroup2 /sys/fs/cgroup

  mount --bind /proc/sys/net /proc/sys/net
  mount --rbind /proc/sys /proc/sys
  mount --options remount,bind,ro /proc/sys
  # A kubelet insists on these values. It is shown them, and the machine keeps its own.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000 \
    kernel/random/boot_id="$(</proc/sys/kernel/random/uuid)"; do
    local key=${setting%=*}
    echo "${setting#*=}" >"$state/settings/${key##*/}"
    mount --bind --read-only "$state/settings/${key##*/}" "/proc/sys/$key"
  done

  mount --options remount,bind,ro /
  ip link set lo up
}

# Kills whatever is in a cgroup, if it exists, and removes it.
remove_cgroup() {
  [[ -d $1 ]] || return 0
  echo 1 >"$1/cgroup.kill"
  while grep --quiet 'populated 1' "$1/cgroup.events"; do sleep 0.05; done
  find "$1" -depth -type d -delete
}
