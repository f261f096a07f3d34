# The linters and the type checker.

lint_packages=(clang-format clang-tidy shellcheck)

check_style() {
    say "Linting"
    local folders=(client daemon examples include proto tests)
    find "${folders[@]}" \( -name '*.[ch]' -o -name '*.cu' \) -exec clang-format --dry-run --Werror {} +
    "$venv/bin/ruff" check --no-cache --quiet client examples tests
    "$venv/bin/ruff" format --no-cache --quiet --check client examples tests
    grep -rlZE '^(#!.*[/ ](ba)?sh$|# shellcheck shell=)' .ci deploy tests | xargs -0 shellcheck --external-sources --check-sourced
}

check_types() { "$venv/bin/mypy" --python-executable "$torch/bin/python" --no-error-summary; }

# Every C file that this machine can compile, less the generated ones.
tidy() {
    sed -n 's/^ *"file": "\(.*\.c\)",\{0,1\}$/\1/p' "$build/compile_commands.json" | grep -vF "$build/" | sort -u |
        xargs -d '\n' -n 4 -P "$(nproc)" clang-tidy --quiet -p "$build" "$@" 2> >(grep -v 'warnings\? generated' >&2)
}

# The same checks, but the analyzer follows a third as many paths in each function.
tidy_quickly() { tidy --extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes=75000}; }
