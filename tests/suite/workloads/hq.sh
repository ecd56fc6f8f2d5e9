#!/bin/bash
# Stands in for hq VERSION as far as the start scripts use it, with each version's flags and exit codes.
version=@VERSION@
minor=${version#v0.}
minor=${minor%%.*}
state=$HQ_SERVER_DIR

accepts() { grep -q "\"version\":\"$version\"" "$1" || { echo "version mismatch" >&2; exit 1; }; }

case "$*" in
    --version) echo "hyperqueue $version" ;;
    "server start --access-file="*)
        accepts "${3#*=}"
        # Slow to start, so that a submit that does not wait for it fails.
        sleep 0.3
        mkdir -p "$state" && touch "$state/up" && exec sleep 600
        ;;
    "server info") [[ -e $state/up ]] ;;
    "--server-dir="*" worker start")
        accepts "${1#*=}/access.json"
        exec sleep 600
        ;;
    submit*)
        [[ -e $state/up ]] || exit 1
        shift
        while [[ $1 == --* ]]; do
            case $1 in
                --wait) shift ;;
                --name | --nodes) shift 2 ;;
                --log) ((minor < 20)) || exit 2; log=$2; shift 2 ;;
                --stream) ((minor >= 20)) || exit 2; log=$2; shift 2 ;;
                *) exit 2 ;;
            esac
        done
        "$@" >"${log:-/dev/null}" && touch "$state/finished"
        [[ -e $state/finished ]] || ((minor >= 25))
        ;;
    "log "*" cat std"*) ((minor < 20)) && { [[ $4 == stderr ]] || cat "$2"; } ;;
    "output-log "*" cat 1 std"*) ((minor >= 20)) && { [[ $5 == stderr ]] || cat "$2"; } ;;
    "--output-mode=json job list --all")
        if [[ -e $state/finished ]]; then finished=1; else finished=0; fi
        printf '[{"id": 1, "task_count": 1, "task_stats": {\n"failed": %d,\n"finished": %d\n}}]\n' $((1 - finished)) $finished
        ;;
    *) exit 2 ;;
esac
