#!/bin/sh
# Passes if the members are the pods, each votes and answers, and a majority confirms a read.
set -eu

is_whole() {
    members=$(sillage member list --format csv | grep "^$STATEFUL_SET-[0-9]*,") &&
        [ "$(echo "$members" | wc -l)" -eq "$REPLICAS" ] &&
        ! echo "$members" | grep -Eqv ',voter,(leader|follower),'
}

# A new member is ready a moment before it votes.
for _ in $(seq 15); do
    if is_whole; then
        sillage database list
        exit
    fi
    sleep 2
done
echo "there should be $REPLICAS members, all running and voting" >&2
sillage status
exit 1
