#!/usr/bin/env bash
# Installs the last commit into a new environment outside the checkout, first as a wheel and then from a git URL. Each
# install must run the quick suite, a C variant, a kernelfleet.toml and a prediction. It needs a package index, a C++
# compiler, cmake and Google Benchmark, and takes a few minutes.
#
# tests/scale/installs.sh MODEL.gguf DATABASE     The database has the results of `kernelfleet run llm`.
set -euo pipefail
model=$(realpath "$1")
measured=$(realpath "$2")
repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
commit=$(git -C "$repository" rev-parse HEAD)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH KERNELFLEET_DB
export KERNELFLEET_CACHE=$scratch/cache

mkdir source
git -C "$repository" archive "$commit" | tar -x -C source
python3 -m venv environment
PATH=$scratch/environment/bin:$PATH
pip wheel --quiet --no-deps --wheel-dir wheels ./source
mv source/examples examples
rm -r source

for package in wheels/*.whl "git+file://$repository@$commit"; do
    echo "== $package"
    pip install --quiet --no-compile "$package"
    kernelfleet run
    kernelfleet run examples/rms.py
    (cd examples/cmake_project && kernelfleet run --db ../../kernelfleet.db)
    cp "$measured" llm.db
    kernelfleet predict "$model" --db llm.db
    pip uninstall --quiet --yes kernelfleet
done
echo "Both installs work."
