# shellcheck shell=bash
# The lab as a container. lab.sh sources this file or vm.sh, which define the same functions.

# shellcheck disable=SC2034 # lab.sh reads them
IMAGE=image LOCK=lock BOOT_SECONDS=120

guest_init() { local pid; pid=$(pid_of nspawn) && pgrep -P "$pid" -x systemd; }
is_up() { pid_of supervisor >/dev/null; }

# Runs in the background. nspawn exits with 133 when the guest reboots. The console must be
# read: when its buffer is full, the guest's systemd blocks on the next status line.
cmd_supervise() {
    local status=133 pid
    while ((status == 133)) && [[ ! -e $RUN/stopping ]]; do
        ip -n "$NETNS" link del "ve-${NAME:?}" 2>/dev/null || true
        in_cgroup nsenter --net="/run/netns/$NETNS" "${NSPAWN[@]}" --directory="$ROOTFS" \
            --private-users-ownership=off --network-veth --console=read-only --boot &
        pid=$!
        remember nspawn $pid
        if wait_for 10 ip -n "$NETNS" addr add "$GATEWAY/24" dev "ve-$NAME"; then
            ip -n "$NETNS" link set "ve-$NAME" up
        fi
        status=0
        wait $pid || status=$?
    done
}

# forward NAME HOST_PORT GUEST_PORT
forward() {
    spawn "$1" socat "TCP-LISTEN:$2,bind=127.0.0.1,reuseaddr,fork,nodelay" \
        "EXEC:nsenter --net=/run/netns/$NETNS socat STDIO TCP\\:$GUEST\\:$3\\,nodelay\\,connect-timeout=3,nofork"
}

start() {
    [[ -d $ROOTFS ]] || restore
    ip netns add "$NETNS"
    touch "$RUN/netns"
    spawn supervisor bash "$HERE/lab.sh" supervise
    forward forward-ssh "$SSH_PORT" 22
    forward forward-http "$HTTP_PORT" 80
    wait_for_boot
}

# cmd_down [now]: "now" skips the orderly shutdown.
cmd_down() {
    local pid name
    [[ -d $RUN ]] || return 0
    touch "$RUN/stopping"
    if [[ ${1:-} != now ]] && pid=$(pid_of nspawn); then
        kill -TERM "$pid"
        wait_for 30 gone nspawn || true
    fi
    if pid=$(guest_init); then
        kill -KILL "$pid"
        wait_for 10 gone nspawn || true
    fi
    for name in supervisor forward-ssh forward-http; do
        if pid=$(pid_of $name); then
            kill -KILL -- "-$pid" # each leads the process group that spawn made
            wait_for 10 gone $name
        fi
    done
    if [[ -e $RUN/netns ]]; then ip netns del "$NETNS" 2>/dev/null || true; fi
    rm -f "$RUN"/*.pid "$RUN/netns"
}

restore() {
    rsync -aHAX --numeric-ids --delete --modify-window=-1 "$LAB_DIR/image/" "$ROOTFS/"
    write_known_hosts
    # Each instance is a host of its own, and stays the same one through a reset.
    local machine_id=$ROOTFS/etc/machine-id id
    id=$(md5sum <<<"$(<"$machine_id") $NAME")
    echo "${id%% *}" >"$machine_id"
    # The STIG expires old passwords, so an old image must not mean an old password.
    local shadow=$ROOTFS/etc/shadow text
    text=$(awk -F: -v OFS=: -v today=$(($(date +%s) / 86400)) '$1 == "admin" { $3 = today } 1' "$shadow")
    echo "$text" >"$shadow"
}

new_init() { local pid; pid=$(guest_init) && [[ $pid != "$1" ]]; }
cmd_reboot() {
    local old
    old=$(guest_init) || die "the lab is down"
    kill -s RTMIN+5 "$old" # systemd's signal for reboot.target
    wait_for 120 new_init "$old" || die "the guest did not come back"
    wait_for_boot
}

as_root() {
    local pid
    pid=$(guest_init) || die "the lab is down"
    nsenter --target "$pid" --all --root --wd "$@"
}

power_cut() { die "only the virtual machine has a power switch; run: gemma-forge lab up --vm"; }
