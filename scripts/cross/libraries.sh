#!/usr/bin/env bash
# Compiles the libraries that rewrite and its C tests need, from Debian's source packages, into
# static ones with their headers, pkg-config files and licences. PREFIX/bin has cc and ar.
#   scripts/cross/libraries.sh SOURCES PREFIX
set -euo pipefail
shopt -s extglob
sources=$1 prefix=$2

# With apt's lists in a folder of their own, this needs no root and changes no setting.
download() (
    mkdir -p "$1"/apt/{lists/partial,parts}
    cd "$1"
    # shellcheck disable=SC2016 # apt expands these.
    apt-get indextargets --no-release-info --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' \
        'Identifier: Packages' | grep -E '/(debian|ubuntu)[^/]*/ ' | sort -u >apt/sources.list
    apt=(apt-get -qq -o "Dir::Etc::SourceList=$1/apt/sources.list" -o "Dir::Etc::SourceParts=$1/apt/parts"
        -o "Dir::State::Lists=$1/apt/lists" -o "Dir::Cache=$1/apt" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update
    "${apt[@]}" source cjson cmocka popt protobuf-c utf8proc xxhash >/dev/null
    rm -r apt
)

if [[ ! -d $sources ]]; then
    rm -rf "$sources.partial"
    download "$sources.partial"
    mv "$sources.partial" "$sources"
fi

# library PACKAGE NAME HEADER FLAGS_FOR_USERS [SOURCE...]
library() (
    local package=$1 name=$2 header=$3 flags=$4 folder source libs=
    folder=$(echo "$sources/$package"-*/)
    cd "$folder"
    install -D -m 644 "$header" "$prefix/include/${header#@(src|include)/}"
    install -D -m 644 debian/copyright "$prefix/licenses/$package"
    for source in "${@:5}"; do
        local object=$prefix/lib/${source##*/}.o
        # shellcheck disable=SC2086 # The flags are words.
        "$prefix/bin/cc" -c -O2 -g0 -w -fPIC -fvisibility=hidden -I. -Iinclude $flags "${configuration[@]}" \
            "$source" -o "$object"
        "$prefix/bin/ar" rcs "$prefix/lib/lib$package.a" "$object"
        rm "$object"
        libs="-L$prefix/lib -l$package"
    done
    folder=${folder%/}
    printf '%s\n' "Name: $name" "Description: $package" "Version: ${folder##*-}" \
        "Cflags: -isystem$prefix/include $flags" "Libs: $libs" >"$prefix/lib/pkgconfig/$name.pc"
)

# What their own build systems would find out.
configuration=(-DHAVE_{SIGNAL_H,STRINGS_H,INTTYPES_H,STDALIGN_H,STRERROR,SNPRINTF,VSNPRINTF,STRUCT_TIMESPEC}
    -include time.h -DPOPT_SYSCONFDIR='""' -DPACKAGE='"popt"')
if [[ $prefix == */windows ]]; then
    # popt needs user ids and ioctl() only to run other programs and to print help. We ask for neither.
    install -D /dev/null "$prefix/stand-ins/sys/ioctl.h"
    configuration+=("-I$prefix/stand-ins" -include io.h '-Dget'{uid,euid,gid,egid}'()=0')
else
    configuration+=(-DHAVE_STPCPY)
fi

mkdir -p "$prefix/lib/pkgconfig"
library cjson libcjson cJSON.h -DCJSON_HIDE_SYMBOLS cJSON.c
library cmocka cmocka include/cmocka.h '' src/cmocka.c
library popt popt src/popt.h '' src/popt{,int,config,help,parse}.c
library protobuf-c libprotobuf-c protobuf-c/protobuf-c.h '' protobuf-c/protobuf-c.c
library utf8proc libutf8proc utf8proc.h -DUTF8PROC_STATIC utf8proc.c
library xxhash libxxhash xxhash.h ''
