#!/usr/bin/env bash
# Run the engine's tests on an emulated aarch64 processor. It needs Debian 12 on x86, with qemu-user-static and pip.
# Usage: scripts/test_on_arm.sh FOLDER [pytest's arguments]. The first run fills FOLDER, with about 900 MB.
set -euo pipefail
root=$(realpath -m "${1:?give a folder for the emulated system}")
shift
cd "$(dirname "$0")/.."

if [ ! -x "$root/python" ]; then
    mkdir -p "$root/apt/lists/partial" "$root/apt/archives/partial"
    touch "$root/apt/status"
    apt=(apt-get --quiet --yes -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
        -o Dir::State="$root/apt" -o Dir::State::status="$root/apt/status" -o Dir::Cache="$root/apt")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends python3.11 libstdc++6 zlib1g
    for package in "$root"/apt/archives/*.deb; do dpkg --extract "$package" "$root"; done
    python3 -m pip install --quiet --target "$root/packages" --only-binary :all: --python-version 3.11 \
        --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
        "numba<0.69" scipy safetensors tqdm pytest pytest-xdist
    # This file becomes sys.executable, so that a test can start another Python.
    cat > "$root/python" <<END
#!/bin/sh
export PYTHONHOME="$root/usr" NUMBA_CPU_NAME=neoverse-n1 NUMBA_CPU_FEATURES=+neon
exec qemu-aarch64-static -cpu neoverse-n1 -L "$root" -0 "$root/python" "$root/usr/bin/python3.11" "\$@"
END
    rm "$root/usr/lib/python3.11/sitecustomize.py"
    echo "import site; site.addsitedir('$root/packages')" > "$root/usr/lib/python3.11/sitecustomize.py"
    chmod +x "$root/python"
fi
"$root/python" -m pytest "${@:-tests/engine}"
