# The benchmarks.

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

get_c_peers() {
    deploy/get-openmpi "$build/openmpi" || echo "Open MPI is left out."
    build_for_tests strace
    deploy/get-program serf "$build/serf" || echo "Serf is left out."
}

get_torch_peers() {
    build_for_tests
    get_torch
    get_cuda_torch
    "$torch/bin/python" -m pip --disable-pip-version-check install --quiet --root-user-action=ignore \
        --only-binary :all: --requirement tests/bench/requirements.txt ||
        echo "torchft cannot be installed here, and is left out."
}

# compare ENVIRONMENT [OPTION]...: from the user's folder, for the sake of --json.
compare() {
    (cd "$OLDPWD" && run_script "$1/bin/python" "$build/../tests/bench/compare.py" \
        --json "$build/bench.json" "${@:2}")
}

# Only the table goes to the standard output.
bench() {
    case ${1:-} in
    '' | -*) { get_c_peers; get_torch_peers; } >&2; compare "$torch" "$@" ;;
    c) get_c_peers >&2; compare "$venv" --only cases "${@:2}" ;;
    quick) get_c_peers >&2; compare "$venv" --cases kill --trials 7 "${@:2}" ;;
    torch) get_torch_peers >&2; compare "$torch" --only torch_cases "${@:2}" ;;
    checkpoints) bench_checkpoints "${@:2}" ;;
    links) bench_links "${@:2}" ;;
    lost-time) bench_lost_time "${@:2}" ;;
    *) usage >&2; exit 2 ;;
    esac
}
