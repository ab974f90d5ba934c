#!/usr/bin/env bash
# Runs the kernels' property tests as aarch64 code under qemu-user, on a Debian x86 host. This checks answers, not speed.
#
#   tests/arm_under_qemu.sh [WORK_FOLDER [CORE...]]
#
# A CORE is cortex-a72 (NEON alone), neoverse-n1 (with sdot, as Graviton 2) or neoverse-v1 (with bfdot and smmla too, as
# Graviton 3). The default is all three.
#
# It needs the qemu-user package. Nothing is installed on the host: arm64 Python is unpacked into the work folder.
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)
work=$(realpath -m "${1:-${TMPDIR:-/tmp}/kernelfleet-arm}")
cores=("${@:2}")
[ ${#cores[@]} -gt 0 ] || cores=(cortex-a72 neoverse-n1 neoverse-v1)
command -v qemu-aarch64 >/dev/null || { echo "qemu-aarch64 is missing: apt-get install qemu-user" >&2; exit 2; }

if [ ! -e "$work/ready" ]; then
    mkdir -p "$work"/{lists/partial,cache/archives/partial,root}
    : >"$work/status"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State::Lists=$work/lists"
        -o "Dir::State::Status=$work/status" -o "Dir::Cache=$work/cache" -o Debug::NoLocking=1)
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends -y python3 libstdc++6 libgomp1
    for package in "$work"/cache/archives/*.deb; do dpkg -x "$package" "$work/root"; done
    [ -e "$work/root/lib" ] || ln -s usr/lib "$work/root/lib"
    version=$(basename "$(readlink "$work/root/usr/bin/python3")")
    python3 -m pip install -q --target "$work/site" --only-binary=:all: --python-version "${version#python}" \
        --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
        numba numpy ml_dtypes gguf pytest pytest-xdist hypothesis
    touch "$work/ready"
fi

# qemu looks for a file in the work folder's root first. So LLVM and kernelfleet read this /proc/cpuinfo, and find the
# features as they would on a real host.
mkdir -p "$work/root/proc"
for core in "${cores[@]}"; do
    case $core in
    cortex-a72) part=0xd08 model=$core more="" expected="neon" ;;
    neoverse-n1) part=0xd0c model=$core more="atomics fphp asimdhp asimddp" expected="dotprod neon" ;;
    neoverse-v1) part=0xd40 model=max,pauth-impdef=on,sve256=on more="atomics fphp asimdhp asimddp sve i8mm bf16"
        expected="bf16 dotprod i8mm neon" ;;
    *) echo "unknown core $core" >&2 && exit 2 ;;
    esac
    printf 'processor\t: 0\nFeatures\t: fp asimd crc32 %s\nCPU implementer\t: 0x41\nCPU part\t: %s\n\n' "$more" "$part" \
        >"$work/root/proc/cpuinfo"
    echo "aarch64 as $core"
    env -u NUMBA_CPU_NAME -u NUMBA_CPU_FEATURES PYTHONPATH="$repo/.typing:$work/site" OPENBLAS_CORETYPE=ARMV8 \
        KERNELFLEET_CACHE="$work/compiled" EXPECTED_ARM_FEATURES="$expected" \
        qemu-aarch64 -cpu "$model" -L "$work/root" "$work/root/usr/bin/python3" \
        -m pytest -q -p no:cacheprovider "$repo/tests/kernels/suite/properties"
done
