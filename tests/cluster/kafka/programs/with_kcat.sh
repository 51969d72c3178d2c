#!/usr/bin/env bash
# A member of a group.

settings=(auto.offset.reset=earliest auto.commit.interval.ms=200 session.timeout.ms=6000 heartbeat.interval.ms=500)
if (($# > 3)); then
    settings+=(security.protocol=SASL_SSL "ssl.ca.location=$4" "sasl.mechanism=$5" "sasl.username=$6" "sasl.password=$7")
fi
exec stdbuf -oL kcat -E -b "$1" "${settings[@]/#/-X}" -f '%p %o %k\n' -G "$2" "$3"
