# The .deb, the tarball and the wheel, and their tests.

packaging_packages=(dpkg-dev file python3 python3-venv)

# make_wheel SOURCE FOLDER
make_wheel() { "$venv/bin/pip" --disable-pip-version-check wheel --quiet --no-deps --wheel-dir "$2" "$1"; }

# The URL from which pip gets the last commit, as a user's would. Without git's history, the folder.
pip_source() {
    if [[ -e .git ]]; then
        "$venv/bin/python" -c 'import pathlib; print("git+" + pathlib.Path.cwd().as_uri())'
    else
        pwd
    fi
}

make_wheel_for_tests() {
    say "Building the wheel from $(pip_source)"
    rm -rf "$build/wheel"
    make_wheel "$(pip_source)" "$build/wheel"
}

can_make_portable_wheel() { command -v micromamba >/dev/null && [[ $(uname -m) == x86_64 ]]; }

make_packages() {
    say "Packaging"
    rm -rf "$build/packages"
    (umask 022 && cpack --config "$build/CPackConfig.cmake" -B "$build/packages" >/dev/null)
    rm -r "$build/packages/_CPack_Packages"
    if can_make_portable_wheel; then
        install_packages jq
        deploy/portable-wheel "$build/portable" "$build/packages"
    else
        echo "A manylinux wheel needs micromamba and x86-64. This one will need the glibc of this machine."
        make_venv
        make_wheel "$PWD" "$build/packages"
    fi
    ls "$build"/packages/*
}

test_packages() {
    ((EUID == 0)) || { echo "test-packages needs root, to boot systemd in namespaces" >&2; return 1; }
    can_make_portable_wheel || { echo "test-packages needs micromamba and x86-64, for the wheel" >&2; return 1; }
    build_for_tests "${packaging_packages[@]}" debootstrap
    make_packages
    say "Making a Debian to boot, in build/guest"
    tests/packages/make-guest "$build/guest"
    say "Making a root with glibc 2.28, in build/old-root"
    tests/packages/old-root make "$build/old-root"
    say "Testing"
    REGROUP_BUILD=$build "$venv/bin/python" -B -m pytest tests/packages
    get_torch
    local source
    for source in "$build"/packages/*.whl "$(pip_source)"; do
        say "Testing an install from $source"
        REGROUP_TEST_PIP_SOURCE=$source python_tests "$torch" tests/python/test_wheel.py
    done
}
