# shellcheck shell=bash
# Completes `rewrite`. The names of options, providers and passes come from the command itself.

_rewrite_names() {
    "$1" list "$2" | grep -o '^[a-z][a-z0-9-]*'
}

_rewrite() {
    local command=$1 word=$2 words head=
    case $3 in
    --features) words=$(_rewrite_names "$command" features) ;;
    --skip | --only | --require) words=$(_rewrite_names "$command" passes) ;;
    --ep) words=$(_rewrite_names "$command" eps) ;;
    --quantize) words=$("$command" --help | grep -oE '\b(int|mxfp|nvfp)[0-9]') ;;
    --dtype) words='f16 bf16 f32' ;;
    --padding) words='any right' ;;
    list) words='eps features passes' ;;
    *)
        if [[ $word == -* ]]; then
            words=$("$command" --help | grep -oE -- '--[a-z-]+' | sort -u)
        elif ((COMP_CWORD == 1)); then
            mapfile -t COMPREPLY < <(compgen -W 'inspect diff verify list' -f -- "$word")
            return
        fi
        ;;
    esac
    [[ $word != *,* ]] || head=${word%,*},
    mapfile -t COMPREPLY < <(compgen -P "$head" -W "${words-}" -- "${word##*,}")
}

complete -o default -o filenames -F _rewrite rewrite
