#!/bin/bash
# Run the script $fix, and then put $path back as it was. It runs only on a twin.
: "${fix:?}" "${path:?}"
saved=$(mktemp -d -p /run)
if [[ -d $path && ! -L $path ]]; then
    getfacl -p -- "$path" >"$saved/access"
elif [[ -e $path || -L $path ]]; then
    cp -a -- "$path" "$saved/file"
fi
bash -c "$fix"
if [[ -e $saved/access ]]; then
    setfacl --restore="$saved/access"
else
    rm -rf -- "$path"
    [[ ! -e $saved/file && ! -L $saved/file ]] || cp -a -- "$saved/file" "$path"
fi
