# shellcheck shell=bash
# What the scripts that measure have in common. They source it from the repository's root.

# measure DEFAULT_FEATURES FLAG...
#
# Builds the benchmark, and does each of RUNS with the flags after it. Of two equal flags the later
# wins. A run that fails does not stop the others, and makes the status 1.
measure() {
    local run words status=0
    cargo build --quiet --release -p ringweir-bench --features "${FEATURES-$1}" || return
    shift
    for run in "${RUNS[@]}"; do
        echo "$SECONDS s: $run" >&2
        read -ra words <<<"$run"
        "${CARGO_TARGET_DIR:-target}/release/ringweir-bench" \
            "${words[0]}" "${USUAL[@]}" "${words[@]:1}" --json "$@" || status=1
    done
    return $status
}
