#!/bin/sh
# Stands in for ssh: enter.sh ADDRESS COMMAND... runs on a host of cluster.sh, under its own name.
host=$(echo "${1##*.}" | tr 123 abc)
shift
exec ip netns exec "$CLUSTER-$host" unshare --uts sh -c "hostname $host; $*"
