
# hq 0.20 replaced the log file that the server writes with a directory that the workers write.
log_flag=--stream
[[ $muster_version =~ ^v?0\.1?[0-9]\. ]] && log_flag=--log

print_log() {
    local stream
    for stream in stdout stderr; do
        if [[ $log_flag == --log ]]; then
            hq log "$job_log" cat "$stream"
        else
            hq output-log "$job_log" cat 1 "$stream"
        fi || return
    done
}

run_job() {
    local flags=(--wait --name "$job_name" --nodes "$job_nodes") jobs stats='"task_stats":\{([^}]*)\}'
    [[ $job_log ]] && flags+=("$log_flag" "$job_log")
    # Unquoted on purpose: the command is split into words and glob-expanded, and nothing else in it is interpreted.
    # shellcheck disable=SC2086
    muster_run hq submit "${flags[@]}" $1
    if [[ $job_log ]] && ! print_log; then
        muster_say "could not print $job_log; from hq 0.20 the workers write it, so it must be on a shared volume"
    fi
    # From 0.25 `submit --wait` exits 0 whatever became of the job. Ours is the first, and has one task.
    jobs=$(hq --output-mode=json job list --all) || return
    [[ ${jobs//[[:space:]]/} =~ $stats && ${BASH_REMATCH[1]}, == *'"finished":1,'* ]]
}

unset IFS
hq server start --access-file="$muster_state/access.json" &
server=$!

if [[ ${1:-} ]]; then
    until hq server info >/dev/null 2>&1; do
        kill -0 "$server" 2>/dev/null || muster_die "the server did not start"
        muster_run sleep 0.2
    done
    run_job "$1"
    status=$?
    if ((status == 0)); then muster_say "job $job_name succeeded"; else muster_say "job $job_name failed"; fi
else
    wait "$server"
    status=$?
fi

while [[ $interactive == true ]]; do
    muster_run sleep 3600
done
exit "$status"
