# Installing what a build needs, and building.

build=$PWD/build
venv=$build/venv
torch=$build/torch

say() { printf '\n== %s\n' "$*"; }

install_packages() {
    local package missing=() sudo=()
    if ! command -v apt-get >/dev/null; then
        echo "There is no apt-get here. Assuming that the equivalents of these are installed: $*"
        return
    fi
    for package in "$@"; do
        [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "Installing ${missing[*]}"
    ((EUID == 0)) || sudo=(sudo)
    # A broken third-party source must not stop this. If a package is really out of reach, the install says so.
    "${sudo[@]}" apt-get update -qq || true
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

build_packages=(gcc g++ libc6-dev make cmake ninja-build pkg-config libuv1-dev libprotobuf-c-dev
    protobuf-c-compiler libjansson-dev libssl-dev libsystemd-dev libinih-dev libmicrohttpd-dev)

# compile FOLDER [CMAKE OPTION]...
compile() {
    say "Building ${1#"$PWD"/}"
    local generator=(-G Ninja)
    [[ -e $1/CMakeCache.txt ]] && generator=()
    cmake -S . -B "$1" "${generator[@]}" --log-level=WARNING "${@:2}" >/dev/null
    cmake --build "$1" --parallel "$(nproc)" >"$1/build.log" || { cat "$1/build.log"; return 1; }
}

build_product() {
    install_packages "${build_packages[@]}" "$@"
    compile "$build" -DREGROUP_TESTS=OFF
}

make_venv() {
    if ! cmp -s tests/requirements.txt "$venv/requirements.txt"; then
        say "Installing the Python test tools into build/venv"
        PATH=/usr/bin:$PATH python3 -m venv --clear "$venv"
        "$venv/bin/pip" install --quiet --requirement tests/requirements.txt
        cp tests/requirements.txt "$venv"
    fi
}

build_for_tests() {
    install_packages "${build_packages[@]}" check libsubunit-dev python3 python3-venv procps iproute2 nftables git \
        valgrind "$@"
    make_venv
    compile "$build" -DREGROUP_TESTS=ON -DREGROUP_WERROR=ON
    deploy/get-promtool "$build/promtool"
}

get_torch() { deploy/get-torch "$torch" 2.14; }

# get_frameworks [pip's OPTION]...
get_frameworks() {
    "$torch/bin/python" -m pip --disable-pip-version-check install --quiet --root-user-action=ignore \
        --requirement tests/frameworks/requirements.txt "$@"
}

# Another version, so that the tests meet both shapes of PyTorch's process group.
get_cuda_torch() { if has_nccl; then deploy/get-torch --cuda "$torch-cuda" 2.11; fi; }
