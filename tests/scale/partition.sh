#!/usr/bin/env bash
# Two hosts in network namespaces with no route out. One is cut off in mid-run; the run is then resumed.
# Needs root on Linux, and kernelfleet and ray on the PATH. Everything that it starts ends with its own PID namespace.
set -euo pipefail
if [ $$ -ne 1 ]; then
    exec unshare --net --pid --mount --fork --kill-child --mount-proc bash "$0"
fi
steps=$(realpath "$(dirname "$0")/../samples/steps.py")
work=$(mktemp -d /tmp/kf-XXXXXX)
trap 'rm -rf "$work" 2>/dev/null' EXIT
cd "$work"
mount -t tmpfs tmpfs /run
echo '{}' >ray_bootstrap_config.yaml
export HOME=$work RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_worker_niceness=0
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN=$RANDOM$RANDOM$RANDOM STEP_SECONDS=2

ip link set lo up
ip link add bridge type bridge
ip address add 10.77.0.1/24 dev bridge
ip link set bridge up
ray start --head --node-ip-address 10.77.0.1 --num-cpus 0 --include-dashboard false --temp-dir "$work/ray" \
    --object-store-memory 100000000 >/dev/null

join() {
    KERNELFLEET_MACHINE=$1 KERNELFLEET_LOCK=$work/$1.lock KERNELFLEET_CACHE=$work/$1 ip netns exec "$1" \
        ray start --address 10.77.0.1:6379 --node-ip-address "$2" --num-cpus 1 --object-store-memory 100000000 >/dev/null
}
for host in near:10.77.0.2 far:10.77.0.3; do
    name=${host%:*}
    ip netns add "$name"
    ip link add "$name" type veth peer name eth0 netns "$name"
    ip link set "$name" master bridge up
    ip -n "$name" address add "${host#*:}/24" dev eth0
    ip -n "$name" link set eth0 up
    ip -n "$name" link set lo up
    join "$name" "${host#*:}"
done

kept() { kernelfleet results --format csv 2>/dev/null | grep ",$1,.*,ok," | cut -d, -f1-12 || true; }

kernelfleet run "$steps" --address 10.77.0.1:6379 --expect near,far >/dev/null &
driver=$!
until [ -n "$(kept far)" ]; do sleep 0.2; done
ip link set far nomaster
echo "far is cut off"
wait "$driver" && code=0 || code=$?
kept far >before
spooled=$(cat far/spool/* | grep -c '"ok"')
echo "exit $code; the database has $(kept near | wc -l) results of near and $(wc -l <before) of far; far has $spooled"
[ "$code" -eq 3 ]
[ "$spooled" -gt "$(wc -l <before)" ]
grep -ho '"measured_at": "[^"]*' far/spool/* | cut -d'"' -f4 >measured

ip link set far master bridge
join far 10.77.0.3 # Ray never takes back a node that it has declared dead.
kernelfleet run --resume 1 --address 10.77.0.1:6379 >/dev/null
kept far >after
[ "$(wc -l <after)" -eq 6 ]
[ "$(kept near | wc -l)" -eq 6 ]
[ "$(grep -cFf measured after)" -eq "$spooled" ]
echo "resumed: 12 results, among them all $spooled that far had measured, none of them measured again"
