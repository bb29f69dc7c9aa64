#!/bin/bash
# shellcheck disable=SC2154,SC2016 # the line above this header sets `excepted`
export excepted_names='' excepted_paths=''
for name in "${excepted[@]}"; do
    if [[ $name == /* ]]; then
        excepted_paths+=$(realpath -m -- "$name")$'\n'
    else
        excepted_names+="${excepted_names:+|}${name//./[.]}"
        home=$(getent passwd "$name" | cut -d: -f6)
        [[ $(stat -c %U -- "$home" 2>/dev/null) != "$name" || $home == / ]] ||
            excepted_paths+=$(realpath -m -- "$home")$'\n'
    fi
done
is_excepted_path() {
    local path place
    [[ $1 == /* || -e $1 ]] && path=$(realpath -m -- "$1") || return 1
    while IFS= read -r place; do
        [[ -z $place || $path/ != "$place"/* ]] || return 0
    done <<<"$excepted_paths"
    return 1
}
unless_about_excepted_paths() {
    local word words=() dropped='' left=''
    for word; do
        if is_excepted_path "$word"; then dropped=1; else words+=("$word"); fi
    done
    for word in "${words[@]:1}"; do [[ $word != /* || ! -e $word ]] || left=1; done
    [[ $dropped && ! $left ]] || command "${words[@]}"
}
unless_about_excepted_accounts() {
    local word named="^($excepted_names)\$"
    # An edit is about an account if it looks for the name at the start of a line.
    [[ $1 != sed ]] || named="(\^[\\( ]*|^s?[/|])($excepted_names)([^[:alnum:]_.-]|\$)"
    for word in "${@:2}"; do
        [[ -z $excepted_names || ! $word =~ $named ]] || return 0
    done
    unless_about_excepted_paths "$@"
}
# find and xargs start programs themselves, and would pass these functions by.
export allwords='"$@"' # spelled out, `xargs -I @` would fill it in
through_bash() {
    local word words=("$1") is_due=
    [[ $1 != xargs ]] || is_due=1
    for word in "${@:2}"; do
        if [[ $is_due ]] && type -P -- "$word" >/dev/null; then
            declare -F "$word" >/dev/null && words+=(bash -c 'eval $allwords' bash)
            is_due=
        fi
        words+=("$word")
        [[ $1 != find ]] || { [[ $word == -exec || $word == -execdir ]] && is_due=1 || is_due=; }
    done
    command "${words[@]}"
}
wrap() {
    for name in "${@:2}"; do
        eval "$name() { $1 $name \"\$@\"; }"
    done
    export -f "${@?}"
}
export -f is_excepted_path
wrap unless_about_excepted_paths chmod chown chgrp setfacl rm
wrap unless_about_excepted_accounts usermod chage passwd chsh sed
wrap through_bash find xargs
