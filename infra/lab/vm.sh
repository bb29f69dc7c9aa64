# shellcheck shell=bash
# The lab as a virtual machine. lab.sh sources this file or container.sh, which define the same functions.

# shellcheck disable=SC2034 # lab.sh reads them
IMAGE=vm_disk LOCK=vm$INSTANCE.lock BOOT_SECONDS=600
DISK=$LAB_DIR/vm$INSTANCE.qcow2

# Sets QEMU to the command that all uses share. In some sandboxes /dev/kvm opens although the
# processor cannot virtualize, and no usual kernel runs on that.
choose_qemu() {
    QEMU=(qemu-system-x86_64 -smp "${FORGELAB_CORES:-2}" -m 3072 -nodefaults -display none -device virtio-rng-pci)
    if [[ -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo; then
        QEMU+=(-accel kvm -cpu host)
    else
        say "KVM does not work here, so the machine is emulated, and about ten times slower"
        QEMU+=(-accel tcg -cpu Westmere) # newer instructions are slow to emulate
    fi
}

is_up() { pid_of qemu >/dev/null; }
monitor() { echo "$1" | socat - "UNIX-CONNECT:$RUN/monitor" >/dev/null; }

start() {
    local is_new='' id forwards
    [[ -e $DISK ]] || restore
    [[ ! -e $DISK.new ]] || is_new=yes
    id=$(md5sum <<<"$NAME $(<"$LAB_DIR/id_ecdsa.pub")")
    forwards=hostfwd=tcp:127.0.0.1:$SSH_PORT-$GUEST:22,hostfwd=tcp:127.0.0.1:$HTTP_PORT-$GUEST:80
    choose_qemu
    spawn qemu "${QEMU[@]}" -uuid "${id:0:8}-${id:8:4}-${id:12:4}-${id:16:4}-${id:20:12}" \
        -drive "file=$DISK,if=virtio,cache=unsafe" \
        -nic "user,model=virtio-net-pci,restrict=on,ipv6=off,net=${GUEST%.*}.0/24,host=$GATEWAY,$forwards" \
        -serial "file:$RUN/console.log" -monitor "unix:$RUN/monitor,server=on,wait=off" \
        -device virtio-serial -chardev "socket,id=agent,path=$RUN/agent,server=on,wait=off" \
        -device virtserialport,chardev=agent,name=org.qemu.guest_agent.0
    wait_for_boot
    # The STIG expires old passwords, so an old image must not mean an old password.
    [[ ! $is_new ]] || cmd_root chage --lastday "$(date -u +%F)" admin
    rm -f "$DISK.new"
}

# cmd_down [now]: "now" skips the orderly shutdown.
cmd_down() {
    local pid
    if [[ ${1:-} != now ]] && is_up; then
        monitor system_powerdown
        wait_for 120 gone qemu || true
    fi
    if pid=$(pid_of qemu); then
        kill -TERM "$pid"
        wait_for 10 gone qemu
    fi
}

restore() {
    qemu-img create -q -f qcow2 -b "$LAB_DIR/vm-image.qcow2" -F qcow2 "$DISK"
    touch "$DISK.new"
    write_known_hosts
}

guest_boot() { cmd_root cat /proc/sys/kernel/random/boot_id; }
new_boot() { local boot; boot=$(guest_boot) && [[ $boot != "$1" ]]; }
cmd_reboot() {
    local old
    old=$(guest_boot)
    cmd_root systemctl reboot --no-block &>/dev/null || true # the answer may not get out
    wait_for $BOOT_SECONDS new_boot "$old" || die "the guest did not come back; see $RUN/console.log"
    wait_for_boot
}

power_cut() { monitor system_reset; }

as_root() {
    is_up || die "the lab is down"
    python3 "$HERE/guest_agent.py" "$RUN/agent" "$@"
}
