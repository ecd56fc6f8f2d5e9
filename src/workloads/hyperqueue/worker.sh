# The server may not be up yet, or may be on its way to another node.
until muster_run hq --server-dir="$muster_state" worker start; do
    muster_run sleep 2
done
