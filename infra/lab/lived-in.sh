# shellcheck shell=bash
# The lived-in lab's part of lab.sh, which sources this file. What runs in the guest is in lived-in/.

LIVED_IN=/opt/lived-in

is_lived_in() { cmd_root test -e /var/log/lived-in/installed; }

move_in() {
    if is_lived_in; then return; fi
    local key=$LAB_DIR/oncall_ecdsa password=$LAB_DIR/oncall_password
    [[ -e $key ]] || ssh-keygen -q -t ecdsa -N '' -C oncall -f "$key"
    [[ -e $password ]] || (umask 077; echo "Lab-8$(head -c 15 /dev/urandom | base64 | tr +/ xy)" >"$password")
    cmd_root install -d -m 755 $LIVED_IN
    (cd "$HERE/lived-in" && tar -c --owner=0 --group=0 --mode=644 -- *.py install.sh) |
        FORGELAB_STDIN=1 cmd_root tar -x -C $LIVED_IN
    cat "$key.pub" "$password" | FORGELAB_STDIN=1 cmd_root bash $LIVED_IN/install.sh
}

# Exit status 1 is kept for lost work.
lived_in() {
    is_up || { say "the lab is down; run: gemma-forge lab up --lived-in"; exit 2; }
    is_lived_in || { say "the lab is not lived-in; run: gemma-forge lab up --lived-in"; exit 2; }
    cmd_root python3 -B $LIVED_IN/main.py "$@"
}
