#!/bin/sh
# Usage: load.sh ROUNDS. Each round is a batch of 30 turns for one tenant and 10 pipelines for another.
set -eu

rows() {
    for n in $(seq 30); do
        printf '{"tenant": "shop", "agent": "support", "input": "Where is parcel %s?"}\n' "$n"
    done
    for n in $(seq 10); do
        printf '{"tenant": "outlet", "pipeline": "reply", "input": "I am buyer%s@example.com. Where is parcel %s?"}\n' "$n" "$n"
    done
}

for round in $(seq "$1"); do
    [ "$round" = 1 ] || sleep 5
    batch=$(rows | fleet submit - --input-format jsonl --batch "demo-$(date +%s)")
    fleet results "$batch" --wait >/dev/null
done
