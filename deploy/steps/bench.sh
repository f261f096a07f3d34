# The benchmarks.

# Only the figures go to the standard output.
bench_torch() {
    {
        build_for_tests
        get_torch
        "$torch/bin/python" -m pip --disable-pip-version-check install --quiet --root-user-action=ignore \
            --only-binary :all: --requirement tests/bench/requirements.txt ||
            echo "torchft cannot be installed here, and is left out."
    } >&2
    run_script "$torch/bin/python" tests/bench/torch_recovery.py "$@"
}

bench_checkpoints() {
    { build_for_tests && get_torch; } >&2
    run_script "$torch/bin/python" tests/bench/checkpoints.py "$@"
}

bench_links() {
    build_for_tests >&2
    run_script "$venv/bin/python" tests/bench/links.py "$@"
}

bench_lost_time() {
    build_for_tests >&2
    run_script "$venv/bin/python" tests/bench/lost_time.py "$@"
}

# Only the table goes to the standard output.
bench_peers() {
    {
        deploy/get-openmpi "$build/openmpi" || echo "Open MPI is left out."
        build_for_tests strace
        deploy/get-program serf "$build/serf" || echo "Serf is left out."
    } >&2
    (cd "$OLDPWD" && run_script "$venv/bin/python" "$build/../tests/bench/compare.py" \
        --json "$build/bench.json" "$@")
}

bench() {
    case ${1:-} in
    '' | -*) bench_peers "$@" ;;
    quick) bench_peers --cases kill --trials 7 "${@:2}" ;;
    torch) bench_torch "${@:2}" ;;
    checkpoints) bench_checkpoints "${@:2}" ;;
    links) bench_links "${@:2}" ;;
    lost-time) bench_lost_time "${@:2}" ;;
    *) usage >&2; exit 2 ;;
    esac
}
