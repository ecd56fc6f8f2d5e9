#!/usr/bin/env bash
# Runs a command as the control plane's host: in its own namespaces and cgroup, with one folder that it can write to.
# All of that goes when the command ends, or when this script's input closes, as it does however the caller ends.
set -euo pipefail
rig=$(dirname "$0")
# shellcheck source=tests/suite/real_nodes/rig/confine.sh
source "$rig/confine.sh"

if [[ $1 == --inside ]]; then
  shift
  confine "$TMPDIR/control-plane" "$TMPDIR"
  ip link add nodes type bridge
  ip address add 10.200.0.1/24 dev nodes
  ip link set nodes up
  # Packets between nodes are not this host's to filter.
  [[ ! -d /proc/sys/net/bridge ]] || echo 0 >/proc/sys/net/bridge/bridge-nf-call-iptables
  exec "$@"
fi

hierarchy=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET) ||
  { echo "the tests on real nodes need cgroup v2 to be mounted" >&2 && exit 1; }
TMPDIR=$(mktemp --directory --tmpdir muster-nodes-XXXXXX)
cgroup=$hierarchy$(sed -n 's/^0:://p' /proc/self/cgroup)/${TMPDIR##*/}
trap 'remove_cgroup "$cgroup"; rm -rf "$TMPDIR"' EXIT
mkdir "$cgroup"

(
  echo "$BASHPID" >"$cgroup/cgroup.procs"
  export TMPDIR
  exec unshare --net "${NAMESPACES[@]}" tini -- bash "$0" --inside "$@"
) &
inside=$!
exec 3<&0
# The caller's pipes must not stay open in this watcher.
{ read -r _ <&3 || echo 1 >"$cgroup/cgroup.kill"; } >/dev/null 2>&1 &
watcher=$!
status=0
wait "$inside" || status=$?
kill "$watcher" 2>/dev/null || true
exit "$status"
