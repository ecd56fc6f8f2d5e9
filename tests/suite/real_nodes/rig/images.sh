#!/usr/bin/env bash
# images.sh ARCHIVE MUSTER VERSION: writes the nodes' images into one docker archive, from programs on this machine.
# MUSTER is the binary, and VERSION is Muster's.
set -euo pipefail
rig=$(dirname "$0")
readonly archive=$1 muster=$2 version=$3
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
mkdir "$work/archive"
case $(uname -m) in aarch64) architecture=arm64 ;; *) architecture=amd64 ;; esac
manifests=()

# libraries LAYER PROGRAM: copies what the program is linked with, and its loader.
libraries() {
  ldd "$2" | grep --only-matching '/[^ ]*' | xargs cp --parents --dereference --target-directory "$work/$1"
}

# image NAME LAYER CONFIG
image() {
  local layer=$work/archive/$2.tar config=config-${#manifests[@]}.json
  if [[ ! -e $layer ]]; then
    tar --create --file "$layer" --directory "$work/$2" .
    sha256sum "$layer" | cut -d ' ' -f 1 >"$work/$2.sum"
  fi
  printf '{"architecture": "%s", "os": "linux", "config": %s, "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]}}' \
    "$architecture" "$3" "$(<"$work/$2.sum")" >"$work/archive/$config"
  manifests+=("{\"Config\": \"$config\", \"RepoTags\": [\"$1\"], \"Layers\": [\"$2.tar\"]}")
}

umask 022
mkdir -p "$work"/tools/{bin,tmp} "$work"/{muster,scheduler}/usr/local/bin
chmod 1777 "$work/tools/tmp"
cp "$(command -v busybox)" "$(command -v bash)" "$rig"/programs/* "$work/tools/bin"
for applet in $(busybox --list); do
  [[ -e $work/tools/bin/$applet ]] || ln --symbolic busybox "$work/tools/bin/$applet"
done
libraries tools "$(command -v bash)"
image test.invalid/pause:1 tools '{"Entrypoint": ["/bin/sleep", "2147483647"]}'
image test.invalid/tools:1 tools '{}'
image test.invalid/muster:crashing tools '{"Entrypoint": ["/bin/false"]}'

# The user and the entry point are the Dockerfile's.
instruction() { sed -n "s/^$1 //p" "$rig/../../../../Dockerfile"; }
strip -o "$work/muster/usr/local/bin/muster" "$muster"
libraries muster "$muster"
image "test.invalid/muster:$version" muster "{\"User\": \"$(instruction USER)\", \"Entrypoint\": $(instruction ENTRYPOINT)}"

# It needs the loader, although it is linked with nothing.
cp "$(command -v kube-scheduler)" "$work/scheduler/usr/local/bin"
libraries scheduler "$(type -P true)"
image "test.invalid/kube-scheduler:$(kube-scheduler --version | grep --only-matching 'v[0-9]*\.[0-9]*\.[0-9]*')" scheduler '{}'

(IFS=, && echo "[${manifests[*]}]") >"$work/archive/manifest.json"
(cd "$work/archive" && tar --create --file "$archive" -- *)
