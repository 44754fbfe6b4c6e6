# shellcheck shell=dash
# The part of scripts/test-rdma that runs in the guest. Its init sources this, in busybox's shell.
# shellcheck disable=SC2034,SC2317 # The init reads `verdict`, and `check` calls the checks by name.

HOST=10.77.0.1
DEVICE=/sys/class/infiniband/rxe0/ports/1

# Loads the modules that are named, and makes the device on an interface that leads nowhere.
set_up() {
    for module; do insmod "/modules/$module.ko" || verdict=failed; done
    ulimit -l unlimited
    ip link set dummy0 mtu 4200
    ip address add $HOST/24 dev dummy0
    ip link set dummy0 up
    add_device || verdict=failed
    export RINGWEIR_TEST_LISTEN=rdma://$HOST:0 RINGWEIR_TEST_INTERFACE=dummy0
}

add_device() {
    /usr/bin/rdma link add rxe0 type rxe netdev dummy0 && chmod 666 /dev/infiniband/uverbs*
}

# Runs each function that is named in a shell that stops at its first failure.
check() {
    echo "running $# checks"
    for name; do
        (set -e && cd "$(mktemp -d)" && trap 'jobs -p >pids; xargs -r kill <pids || :' EXIT && "$name") >/scratch/log 2>&1
        status=$?
        sed 's/^/    /' /scratch/log
        if [ $status = 0 ]; then echo "check $name ... ok"; else
            echo "check $name ... FAILED"
            verdict=failed
        fi
    done
}

# Runs the command that follows $1. It must fail, and say $1.
refused() {
    words=$1
    shift
    if timeout 60 "$@" >said 2>&1; then return 1; fi
    cat said
    grep -q "$words" said
}

# Starts a command, and waits until it listens.
start() {
    : >server.log
    "$@" >>server.log 2>&1 &
    for _ in $(seq 600); do
        if grep -q 'listening on' server.log; then return; fi
        sleep 0.1
    done
    cat server.log
    return 1
}

tcp_segments() {
    awk '/^Tcp: [0-9]/ { print $12 }' /proc/net/snmp
}

fifty_files_arrive_whole_and_not_by_tcp() {
    mkdir in
    for number in $(seq 0 49); do
        head -c $((number * number * 811)) /dev/urandom >"in/$number"
    done
    start ringweir recv --out out --once --listen rdma://$HOST:7000
    grep "^listening on rdma://$HOST:7000" server.log
    tcp=$(tcp_segments) packets=$(cat $DEVICE/hw_counters/sent_pkts)
    ringweir send --json rdma://$HOST:7000 in/* >send.json
    wait $!
    tcp=$(($(tcp_segments) - tcp)) packets=$(($(cat $DEVICE/hw_counters/sent_pkts) - packets))
    bytes=$(cat in/* | wc -c)
    echo "$bytes bytes took $packets RoCE packets and $tcp TCP segments"
    diff -r in out
    grep -q '"carrier":"rdma"' send.json
    [ $packets -ge $((bytes / 4096)) ]
    [ $tcp -le 20 ]
}

doctor_lists_the_device() {
    ringweir doctor | grep "^ok  *rdma .*rxe0 port 1 (RoCE, up, $HOST)"
}

# Both commands and the doctor must say $1.
all_say() {
    echo >file
    refused "$1" ringweir recv --out out --listen rdma://$HOST:7001
    refused "$1" ringweir send rdma://$HOST:7001 file
    ringweir doctor | grep "^warning  *rdma .*$1"
}

no_library_is_refused() {
    library=$(find /lib /usr/lib -name libibverbs.so.1)
    for file in $library; do mv "$file" "$file.away"; done
    all_say 'needs libibverbs.*Install it'
    for file in $library; do mv "$file.away" "$file"; done
}

no_device_is_refused() {
    /usr/bin/rdma link delete rxe0
    all_say 'no RDMA device. Load'
    add_device
}

a_port_that_is_down_is_refused() {
    ip link set dummy0 down
    all_say 'port 1 of rxe0 is down. Bring'
    ip link set dummy0 up
}

too_little_lockable_memory_is_refused() {
    chmod 777 .
    refused 'locked-memory limit is 8 MiB.*Raise it' sh -c \
        "ulimit -l 8192; su nobody -c 'ringweir recv --out out --listen rdma://$HOST:7002'"
}

a_peer_without_rdma_is_refused() {
    echo >file
    start ringweir recv --out out --listen $HOST:7003
    refused 'uses TCP, and this end RDMA' ringweir send rdma://$HOST:7003 file
    [ ! -e out/file ]
}

# The benchmark fails on a lost or wrong byte.
the_benchmark_runs() {
    start ringweir-bench serve --listen $HOST:7100 --cores none
    for scenario in bulk records pingpong; do
        ringweir-bench $scenario --peer $HOST:7100 --backends rdma --cores none --wait block \
            --seconds 1 --rounds 1 --json >figures
        grep -o '"records_per_s":[1-9][0-9]*' figures || { cat figures && false; }
    done
}

the_c_client_gets_its_echoes() {
    for _ in $(seq 10); do
        start peer serve rdma://$HOST:0
        timeout 120 client "$(sed 's/listening on //' server.log)" | grep '^200000 ' ||
            { cat server.log && false; }
        wait $!
    done
}

check_c() {
    check the_c_client_gets_its_echoes
}

check_command() {
    check fifty_files_arrive_whole_and_not_by_tcp doctor_lists_the_device no_library_is_refused \
        no_device_is_refused a_port_that_is_down_is_refused \
        too_little_lockable_memory_is_refused a_peer_without_rdma_is_refused
}

check_bench() {
    check the_benchmark_runs
}
