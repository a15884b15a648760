#!/usr/bin/env bash
# Run the tests under Wine. It needs Debian 12, with wine, wine64 and gcc-mingw-w64-x86-64, and micromamba and pip.
# Usage: scripts/test_on_windows.sh FOLDER [pytest's arguments]. The first run fills FOLDER, with about 2 GB.
set -euo pipefail
root=$(realpath -m "${1:?give a folder for Wine and Python}")
shift
cd "$(dirname "$0")/.."
export WINEPREFIX="$root/wine" WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml="

if [ ! -f "$root/python/bcryptprimitives.dll" ]; then
    micromamba create --quiet --yes --prefix "$root/python" --platform win-64 --channel conda-forge python=3.12
    python3 -m pip install --quiet --target "$root/python/Lib/site-packages" --only-binary :all: \
        --python-version 3.12 --platform win_amd64 \
        "numba<0.69" scipy safetensors tqdm matplotlib pillow pytest pytest-xdist colorama
    # Wine 8 lacks CopyFile2, what Python's _wmi module needs, and the library that gives safetensors random numbers.
    echo "import _winapi; vars(_winapi).pop('CopyFile2', None)" > "$root/python/Lib/site-packages/wine.pth"
    rm "$root/python/DLLs/_wmi.pyd"
    printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' > "$root/forward.def"
    x86_64-w64-mingw32-gcc -shared -o "$root/python/bcryptprimitives.dll" "$root/forward.def"
fi
# Python needs pipes for its standard streams there.
true | wine "$root/python/python.exe" -m pytest "$@" 2>&1 | cat
