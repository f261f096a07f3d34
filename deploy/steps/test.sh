# The test suite.

has_nccl() { grep -q worker_nccl "$build/compile_commands.json"; }

# system_tests BUILD [PYTEST OPTION]...
system_tests() {
    REGROUP_BUILD=$1 "$venv/bin/python" -B -m pytest -n 6 "${@:2}"
}

# run_script PYTHON FILE [ARGUMENT]...: a program under tests/ that imports the harness.
run_script() { REGROUP_BUILD=$build PYTHONPATH=${build%/*}/tests "$1" -B "${@:2}"; }

# python_tests ENVIRONMENT [PYTEST OPTION]...
python_tests() {
    local wheels=("$build"/wheel/*.whl)
    REGROUP_BUILD=$build PYTHONPATH=$build/python \
        REGROUP_TEST_PIP_SOURCE=${REGROUP_TEST_PIP_SOURCE:-${wheels[0]}} \
        "$1/bin/python" -B -m pytest -n 2 --dist loadgroup "${@:2}"
}

# test_python ENVIRONMENT
test_python() {
    say "Testing the Python package on $("$1/bin/python" -c 'import importlib.metadata as m, platform
print("Python", platform.python_version(), "and PyTorch", m.version("torch"))')"
    python_tests "$1" tests/python
}

test_frameworks() {
    say "Testing Trainer, Accelerate and Lightning"
    python_tests "$torch" tests/frameworks
}

unit_tests() { ctest --test-dir "$1" --output-on-failure --no-tests=error --parallel 2 "${@:2}"; }

# test_torch_on_nccl ENVIRONMENT
test_torch_on_nccl() {
    has_nccl || return 0
    say "Testing PyTorch on NCCL, under the CUDA double"
    REGROUP_BUILD=$build tests/gpu/torch-on-double "$1/bin/python" -n 2
}

# The rehearsal shows that the folder works away from the build.
check_gpu_bundle() {
    has_nccl || return 0
    say "Rehearsing the GPU suite from its folder"
    rm -rf "$build/gpu-rehearsal"
    tests/gpu/bundle "$build" "$build/gpu-rehearsal"
    PATH=$torch-cuda/bin:$PATH "$build/gpu-rehearsal/run" rehearse quick -k 'cuda_trainer or (kill and backward and socket)'
}

# build_sanitized [CMAKE OPTION]...
build_sanitized() {
    compile "$build/asan" -DREGROUP_WERROR=ON -DREGROUP_SANITIZE=address,undefined -DREGROUP_SIMULATOR=OFF "$@"
    compile "$build/tsan" -DREGROUP_WERROR=ON -DREGROUP_SANITIZE=thread -DREGROUP_SIMULATOR=OFF
    ln -sf ../promtool "$build/asan"
}

test_sanitized() {
    say "Testing under ASan and UBSan"
    unit_tests "$build/asan"
    system_tests "$build/asan" tests/{system,bench} -m 'not installs'
    say "Testing under TSan"
    unit_tests "$build/tsan" --exclude-regex hostcuda
    system_tests "$build/tsan" tests/system -m threads
}

# As much of that as leaves the test command under 30 minutes on two cores.
sample_sanitized() {
    say "Testing a sample under ASan and UBSan"
    unit_tests "$build/asan" --exclude-regex hostcuda
    system_tests "$build/asan" tests/{system,bench} --sample --transports=tcp -m 'not slow'
    say "Testing a sample under TSan"
    system_tests "$build/tsan" tests/system --sample -m threads_sample
}

declare -A background=()

# start_background FUNCTION [EARLIER FUNCTION]: the tests often wait, and this takes the processor only then.
start_background() {
    (
        renice -n 19 -p $BASHPID >/dev/null
        [[ -z ${2:-} ]] || tail --pid="${background[$2]}" --follow /dev/null
        "$1"
    ) >"$build/$1.log" 2>&1 &
    background[$1]=$!
}

# finish_background FUNCTION
finish_background() {
    local status=0
    say "Waiting for $1"
    wait "${background[$1]}" || status=$?
    cat "$build/$1.log"
    return "$status"
}

test_programs() {
    local demo
    say "Testing"
    unit_tests "$build"
    system_tests "$build" tests/{system,bench,release,chaos}
    for demo in deploy/demo deploy/demo-cluster; do
        "$demo" "$build/bin" >"$build/demo.log" 2>&1 || { cat "$build/demo.log"; return 1; }
    done
}

build_for_suite() { build_for_tests "${lint_packages[@]}" "${packaging_packages[@]}" systemd jq; }

run_tests() {
    build_for_suite
    check_style
    # After a failure too, or they would still be writing to build/ during the next run.
    trap '[[ -z $(jobs -r) ]] || say "Letting the background jobs end"; wait' EXIT
    # clang-tidy comes last: no test waits for it, so it can use the idle time of them all.
    start_background get_torch
    start_background get_frameworks get_torch
    start_background get_cuda_torch get_frameworks
    start_background build_sanitized
    start_background make_wheel_for_tests build_sanitized
    start_background tidy_quickly make_wheel_for_tests
    start_background check_types get_frameworks
    test_programs
    finish_background build_sanitized
    sample_sanitized
    finish_background get_torch
    finish_background get_frameworks
    finish_background make_wheel_for_tests
    test_python "$torch"
    test_frameworks
    finish_background get_cuda_torch
    test_torch_on_nccl "$torch-cuda"
    check_gpu_bundle
    finish_background check_types
    finish_background tidy_quickly

    say "All tests passed"
    has_nccl || echo "Left out, since there is no CUDA toolkit with NCCL here: the NCCL example, and all" \
        "tests that run the real libnccl."
}
