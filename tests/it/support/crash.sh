#!/bin/sh
# Sourced by the git wrapper, the agents and the gate of the crash test.

# point WHAT: takes the next number, and kills the driver if that is the number in $RIG/kill-at.
point() {
    [ -e "$RIG/kill-at" ] || return 0
    read -r fatal <"$RIG/kill-at"
    number=1
    set -C
    while [ -e "$RIG/points/$number" ] || ! { echo "$1" >"$RIG/points/$number"; } 2>/dev/null; do
        number=$((number + 1))
    done
    set +C
    [ "$number" = "$fatal" ] || return 0
    until [ -s "$RIG/driver" ]; do :; done
    read -r driver <"$RIG/driver"
    kill -9 "$driver"
    exit 1
}
