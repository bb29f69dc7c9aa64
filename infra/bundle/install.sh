#!/bin/bash
# Install gemma-forge from this bundle, with no network: install.sh [FOLDER]
set -euo pipefail

prefix=$(realpath --canonicalize-missing "${1:-$HOME/.local/opt/gemma-forge}")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/gemma-forge
cd "$(dirname "$(readlink -f "$0")")"

die() { echo "install.sh: $*" >&2; exit 1; }

sha256sum --check --quiet --strict SHA256SUMS || die "the bundle is damaged; copy it again"
python=python$(<python-version)
command -v "$python" >/dev/null || die "the wheels are for $python; install that package first"

"$python" -m venv "$prefix" || die "$python cannot make $prefix; on Debian it needs $python-venv"
install=("$prefix/bin/python" -m pip --isolated install --quiet --no-index --no-deps)
"${install[@]}" --find-links wheels --require-hashes --requirement requirements.txt
"${install[@]}" --force-reinstall wheels/gemma_forge-*.whl

mkdir -p "$cache"
cp -r cache/. "$cache"
llama=$(basename cache/llama_cpp_python-*)
cp -r --no-target-directory "cache/$llama" "$cache/$llama-cuda" # the source, for a build with nvcc

# Print the CPU flags that the packed llama-server needs and this CPU lacks. Only flags that name
# instructions count, because those that the kernel adds differ between equal machines.
lacking() {
    grep -E '^(s?sse|avx|amx|fma|f16c|bmi|asimd|sve|i8mm|bf16)' llama-server.needs |
        grep -vxFf <(grep -Em1 '^(flags|Features)' /proc/cpuinfo | tr ' ' '\n')
}
if [[ -e llama-server && -z $(lacking) ]] && ./llama-server --version &>/dev/null; then
    install llama-server "$cache/$llama/"
else
    echo "The first run on the embedded model compiles llama.cpp. That needs a C++ compiler."
fi
[[ ! -e model ]] || echo "The model is $cache/$(<model)"
echo "Installed. Add $prefix/bin to PATH, and go on with README.md."
