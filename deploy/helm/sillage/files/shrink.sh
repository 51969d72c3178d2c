#!/bin/sh
# Removes the members whose pods are about to go, while they still run and vote.
set -eu

members=$(sillage member list --format csv)
for ordinal in $(echo "$members" | sed -n "s/^$STATEFUL_SET-\([0-9]*\),.*/\1/p" | sort -rn); do
    [ "$ordinal" -lt "$REPLICAS" ] || sillage member remove "$STATEFUL_SET-$ordinal"
done
