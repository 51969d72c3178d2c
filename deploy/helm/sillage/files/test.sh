#!/bin/sh
# Passes if each pod is a voter that answers, and a majority confirms a read. It writes nothing.
set -eu

voters() {
    sillage member list --format csv | grep -Ec "^$STATEFUL_SET-[0-9]+,voter,(leader|follower),"
}

# A new member is ready a moment before it votes.
for _ in $(seq 30); do
    [ "$(voters)" != "$REPLICAS" ] || break
    sleep 1
done
sillage status
if [ "$(voters)" != "$REPLICAS" ]; then
    echo "there should be $REPLICAS running voters" >&2
    exit 1
fi
sillage database list
