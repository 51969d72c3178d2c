#!/bin/sh
# Writes numbered transactions of three rows until /tmp/stop exists, and prints what came of each.

write=0 outcome=unknown
# The last is acknowledged, so a consumer that has read it has read them all.
until [ -e /tmp/stop ] && [ $outcome = acknowledged ]; do
    write=$((write + 1)) outcome=unknown began=$(date +%s%3N)
    printf 'write,part\n%s,1\n%s,2\n%s,3\n' $write $write $write |
        sillage import ledger - --retry-for 120 > /tmp/output 2>&1 && outcome=acknowledged
    echo "$outcome $write $(($(date +%s%3N) - began)) $(tr '\n' ' ' < /tmp/output)"
    sleep 0.05
done
