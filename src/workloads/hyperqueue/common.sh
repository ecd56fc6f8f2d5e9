#!/bin/bash
# Written by Muster. The access file is beside this script.

muster_files=$(cd "$(dirname "$0")" && pwd)

# A container's first process ignores TERM unless it has a handler, and bash runs a handler only between commands,
# so whatever takes long runs in the background and is waited for.
trap 'exit 143' TERM
trap 'exit 130' INT

muster_say() { printf 'muster: %s\n' "$*" >&2; }

muster_die() {
    muster_say "$@"
    exit 1
}

muster_run() {
    "$@" &
    wait $!
}

# In this shell, so that what it exports reaches hq and the tasks.
muster_init() {
    eval "$1" || muster_say "an init command failed; carrying on"
    set +eu
}

muster_install() {
    local arch url dir
    case $(uname -m) in
        x86_64) arch=x64 ;;
        aarch64 | arm64) arch=arm64-linux ;;
        *) muster_die "hq is not on PATH, and there is no release of it for $(uname -m)" ;;
    esac
    url=${MUSTER_HQ_RELEASES_URL:-https://github.com/It4innovations/hyperqueue/releases/download}
    url=$url/v$1/hq-v$1-linux-$arch.tar.gz
    if command -v wget >/dev/null; then
        muster_run wget -nv -O "$muster_state/hq.tar.gz" "$url"
    elif command -v curl >/dev/null; then
        muster_run curl -fsSL -o "$muster_state/hq.tar.gz" "$url"
    else
        muster_die "hq is not on PATH, and the image has neither wget nor curl to download it with"
    fi || muster_die "could not download $url"
    dir=${MUSTER_HQ_INSTALL_DIR:-}
    [[ -d $dir && -w $dir ]] || dir=$muster_state
    mkdir "$muster_state/release" &&
        tar -xzf "$muster_state/hq.tar.gz" -C "$muster_state/release" &&
        mv "$muster_state/release/hq" "$dir/hq" || muster_die "could not unpack hq from $url"
    command -v hq >/dev/null || export PATH=$dir:$PATH
}

# Leaves hq on PATH, its version in $muster_version, and an access file that it accepts in $muster_state.
muster_prepare() {
    local access
    trap 'kill $(jobs -p) 2>/dev/null' EXIT
    # Not the working directory, which pods may share.
    muster_state=$(mktemp -d) || muster_die "could not make a temporary directory"
    command -v hq >/dev/null || muster_install "$1"
    read -r _ muster_version _ < <(hq --version)
    [[ $muster_version ]] || muster_die "hq does not run in this image"
    # hq refuses an access file of any version but its own.
    access=$(<"$muster_files/access.json") && [[ $access =~ ^(.*\"version\":\ *\")[^\"]*(.*)$ ]] ||
        muster_die "could not read $muster_files/access.json"
    printf '%s%s%s\n' "${BASH_REMATCH[1]}" "$muster_version" "${BASH_REMATCH[2]}" >"$muster_state/access.json"
}
