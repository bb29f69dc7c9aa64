# shellcheck shell=bash
# The part of lab.sh that makes the lab a server. What runs in the guest is in server/.

SERVER=/opt/lab/server.sh SERVER_STAMP=/opt/lab/server.stamp

is_server() { cmd_root test -e $SERVER_STAMP; }

add_server() {
    if is_server; then return; fi
    say "installing the server; output goes to $RUN/server.log"
    FORGELAB_STDIN=1 cmd_root tee $SERVER <"$HERE/server/server.sh" >/dev/null
    cmd_root bash $SERVER set-up </dev/null &>"$RUN/server.log" || {
        tail -n 20 "$RUN/server.log" >&2
        die "the server could not be set up; to start afresh, run: gemma-forge lab reset --server"
    }
    cmd_root touch $SERVER_STAMP
}

check_server() { cmd_root bash $SERVER check; }
