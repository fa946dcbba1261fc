#!/usr/bin/env bash
# Installs a target's compiler, libraries and emulator. Does nothing twice. It leaves in .cross/TARGET:
#   meson.ini   the cross file
#   bin/run     runs a program of the target, if that can be done here
#   scripts/cross/setup.sh aarch64|windows|macos
set -euo pipefail
cd "$(dirname "$0")/../.."
target=$1 cross=$PWD/.cross
prefix=$cross/$target

# tool NAME WORD...: makes bin/NAME, which runs those words and then its own arguments.
tool() {
    mkdir -p "$prefix/bin"
    printf '#!/usr/bin/env bash\nexec%s "$@"\n' "$(printf ' %q' "${@:2}")" >"$prefix/bin/$1"
    chmod +x "$prefix/bin/$1"
}

declare -A packages=(
    [aarch64]='gcc-aarch64-linux-gnu libc6-dev-arm64-cross libstdc++6-arm64-cross qemu-user'
    [windows]='clang lld gcc-mingw-w64-x86-64-win32 wine wine64'
    [macos]=''
)
# shellcheck disable=SC2086 # They are words.
scripts/setup.sh --build python3-venv dpkg-dev ${packages[$target]}

# Debian 12's meson does not know zig.
if ! cmp -s scripts/cross/requirements.txt "$cross/tools/requirements.txt"; then
    python3 -m venv "$cross/tools"
    "$cross/tools/bin/pip" install --quiet --no-compile --requirement scripts/cross/requirements.txt
    cp scripts/cross/requirements.txt "$cross/tools/"
fi
recipe=$(cat scripts/cross/{setup.sh,libraries.sh,requirements.txt} <(pwd) | cksum)
[[ -f $prefix/recipe && $(<"$prefix/recipe") == "$recipe" ]] && exit
rm -rf "$prefix" "build-$target"

case $target in
aarch64)
    system=linux processor=aarch64
    tool cc aarch64-linux-gnu-gcc
    tool ar aarch64-linux-gnu-ar
    tool run qemu-aarch64 -cpu neoverse-n1 -L "$prefix/root"
    mkdir -p "$prefix/root/proc"
    ln -s /usr/aarch64-linux-gnu/lib "$prefix/root/lib"
    # ONNX Runtime crashes if this describes x86 processors. These are Neoverse N1.
    for ((i = 0; i < $(nproc --all); i++)); do
        printf '%s\t: %s\n' processor "$i" Features 'fp asimd fphp asimdhp asimddp' 'CPU implementer' 0x41 \
            'CPU architecture' 8 'CPU variant' 0x3 'CPU part' 0xd0c 'CPU revision' 1
        echo
    done >"$prefix/root/proc/cpuinfo"
    ;;
windows)
    # clang, since gcc does not align the stack for AVX on Windows; and the C library of Windows 10.
    system=windows processor=x86_64
    libgcc=$(x86_64-w64-mingw32-gcc-win32 -print-libgcc-file-name)
    tool cc clang --target=x86_64-w64-mingw32 -D_UCRT -D__MSVCRT_VERSION__=0xE00 \
        --start-no-unused-arguments -fuse-ld=lld "-L${libgcc%/*}" -static-libgcc "-L$prefix" -lsystem_math -lucrt --end-no-unused-arguments
    tool ar x86_64-w64-mingw32-ar
    # mingw has x87 versions of these, whose sine of a large number is wrong. Windows' own are right.
    printf '%s\n' EXPORTS {sin,cos,exp,log,pow,exp2,log2}{,f} >"$prefix/math.def"
    x86_64-w64-mingw32-dlltool --input-def "$prefix/math.def" --dllname api-ms-win-crt-math-l1-1-0.dll \
        --output-lib "$prefix/libsystem_math.a"
    # With addresses at random, about one start in a thousand fails. The desktop would keep pipes open.
    tool run setarch --addr-no-randomize env "WINEPREFIX=$cross/wine" WINEDEBUG=-all LC_ALL=C.UTF-8 \
        'WINEDLLOVERRIDES=explorer.exe,mscoree,mshtml,winedbg.exe,winemenubuilder.exe=;ucrtbase=n,b' wine
    "$prefix/bin/run" winecfg -v win10 </dev/null >/dev/null 2>&1
    ;;
macos)
    system=darwin processor=aarch64
    zig=(env ZIG_{GLOBAL,LOCAL}_CACHE_DIR="$cross/zig" "$cross"/tools/lib/*/site-packages/ziglang/zig)
    # When it optimizes, zig drops assertions. When it does not, it adds its sanitizer.
    tool cc "${zig[@]}" cc -target aarch64-macos.13.0 -UNDEBUG -fno-sanitize=undefined
    tool ar "${zig[@]}" ar
    ;;
esac

scripts/cross/libraries.sh "$cross/sources" "$prefix"

{
    echo "[binaries]"
    echo "c = '$prefix/bin/cc'"
    echo "ar = '$prefix/bin/ar'"
    echo "strip = 'true'"
    echo "python = '$cross/tools/bin/python'" # only to say where a wheel's files go
    echo "pkg-config = 'pkg-config'"
    [[ ! -f $prefix/bin/run ]] || echo "exe_wrapper = '$prefix/bin/run'"
    echo "[properties]"
    echo "pkg_config_libdir = '$prefix/lib/pkgconfig'"
    echo "[host_machine]"
    echo "system = '$system'"
    echo "cpu_family = '$processor'"
    echo "cpu = '$processor'"
    echo "endian = 'little'"
} >"$prefix/meson.ini"
echo "$recipe" >"$prefix/recipe"
