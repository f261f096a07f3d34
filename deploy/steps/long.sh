# The runs that are too long for the test command.

soak() {
    [[ ${1:-load} =~ ^(load|sharded|restarts|returns|frameworks)$ ]] || { usage >&2; exit 2; }
    build_for_tests
    if [[ ${1:-} == sharded ]]; then
        get_torch
        REGROUP_TEST_SOAK=1 python_tests "$torch" tests/python/test_sharded.py
    elif [[ ${1:-} == restarts ]]; then
        get_torch
        REGROUP_TEST_SOAK=1 python_tests "$torch" tests/python/test_whole_job_restarts.py
    elif [[ ${1:-} == returns ]]; then
        REGROUP_TEST_SOAK=1 system_tests "$build" tests/system/launcher/test_run_returns.py
    elif [[ ${1:-} == frameworks ]]; then
        get_torch
        get_frameworks --requirement tests/frameworks/requirements-soak.txt
        REGROUP_TEST_SOAK=1 test_frameworks
    elif [[ -n ${1:-} ]]; then
        run_script "$venv/bin/python" tests/soak/oversubscribed.py "${@:2}"
    else
        REGROUP_TEST_NCCL_KILLS=200 system_tests "$build" tests/system/recovery/test_random_kills.py
    fi
}

demo_trainer() {
    build_for_tests
    get_torch
    get_frameworks
    run_script "$torch/bin/python" tests/frameworks/fine_tune.py
}

test_page() {
    build_for_tests chromium fonts-dejavu-core
    PATH=/usr/bin:$PATH python3 -m venv "$build/page-venv"
    "$build/page-venv/bin/pip" install --quiet --requirement tests/page/requirements.txt
    REGROUP_BUILD=$build "$build/page-venv/bin/python" -B -m pytest tests/page
}

chaos() {
    build_for_tests
    run_script "$venv/bin/python" tests/chaos/run.py "$@"
}

fuzz() {
    build_for_tests clang libclang-rt-14-dev
    tests/fuzz/run "$@"
}

coverage() {
    local folder=$build/coverage
    build_for_tests systemd jq
    compile "$folder" -DREGROUP_TESTS=ON -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS='--coverage -fprofile-update=atomic'
    ln -sf ../promtool "$folder"
    find "$folder" -name '*.gcda' -delete
    say "Testing"
    unit_tests "$folder"
    system_tests "$folder" tests/{system,chaos} -m 'not installs'
    "$venv/bin/python" -B tests/coverage/report "$folder" "$@"
}

# repeat [COUNT]: every test of the test command, stopping at the first failure.
repeat() {
    local count=${1:-10} round
    [[ $count =~ ^[1-9][0-9]*$ ]] || { usage >&2; exit 2; }
    build_for_suite
    build_sanitized
    get_torch
    get_frameworks
    get_cuda_torch
    make_wheel_for_tests
    for ((round = 1; round <= count; round++)); do
        SECONDS=0
        test_programs
        sample_sanitized
        test_python "$torch"
        test_frameworks
        test_torch_on_nccl "$torch-cuda"
        say "Round $round of $count passed in $SECONDS s"
    done
}

# kubernetes [PYTEST OPTION]...
kubernetes() {
    build_for_tests "${packaging_packages[@]}" openssl
    say "Getting Kubernetes into build/kubernetes"
    deploy/get-kubernetes "$build/kubernetes"
    tests/kubernetes/make-images "$build" "$build/kubernetes"
    say "Testing"
    tests/kubernetes/in-cluster "$build/kubernetes" env REGROUP_BUILD="$build" REGROUP_TEST_PATIENCE=180 \
        "$venv/bin/python" -B -m pytest tests/kubernetes "$@"
}
