#!/bin/bash
# Runs a Rocky Linux 9 target under libvirt, made from Rocky's GenericCloud image.
set -euo pipefail

usage() {
    cat >&2 <<'END'
usage: vm.sh COMMAND        (as root)
  up           create the VM if need be, boot it, and print the settings that name it
  reset        go back to the snapshot from before any fix, and boot
  down         shut it down
  destroy      delete the VM, its network and its disk
  render DIR   only write the files that libvirt and cloud-init would get
END
    exit 2
}

HERE=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
IMAGE=Rocky-9-GenericCloud-Base.latest.x86_64.qcow2
MIRROR=${ROCKY_MIRROR:-https://dl.rockylinux.org/pub/rocky/9/images/x86_64}
export NAME=gemma-forge-vm DIR=/var/lib/libvirt/images/gemma-forge-vm MAC=52:54:00:67:66:09
export SUBNET=${VM_SUBNET:-192.168.167} LIBVIRT_DEFAULT_URI=qemu:///system
export GUEST=$SUBNET.10
KEYS=$DIR/keys

die() { echo "vm: $*" >&2; exit 1; }

need() {
    local program
    for program; do
        command -v "$program" >/dev/null ||
            die "$program is missing. Install libvirt, qemu-kvm, qemu-img, xorriso and gettext."
    done
}

# wait_for SECONDS CMD...
wait_for() {
    local deadline=$((SECONDS + $1)); shift
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || return 1
        sleep 2
    done
}

answers() { curl --noproxy '*' --fail --silent --max-time 5 "http://$GUEST/health"; }
is_off() { [[ $(LC_ALL=C virsh domstate $NAME) == "shut off" ]]; }

cmd_render() {
    local out=${1:-} name
    [[ $out ]] || usage
    need envsubst openssl ssh-keygen
    install -d -m 700 "$out"
    for name in id_ecdsa host_key; do
        [[ -e $out/$name ]] || ssh-keygen -q -t ecdsa -N '' -C $NAME -f "$out/$name"
    done
    [[ -e $out/password ]] || (umask 077; echo "Vm-7$(openssl rand -hex 12)" >"$out/password")
    echo "$GUEST $(<"$out/host_key.pub")" >"$out/known_hosts"
    PASSWORD_HASH=$(openssl passwd -6 -in "$out/password") \
        PUBLIC_KEY=$(<"$out/id_ecdsa.pub") HOST_PUBLIC_KEY=$(<"$out/host_key.pub") \
        HOST_KEY=$(awk '{ printf "%s\\n", $0 }' "$out/host_key") \
        APP=$(base64 -w0 "$HERE/../lab/guest/app.py") PROVISION=$(base64 -w0 "$HERE/provision.sh") \
        envsubst <"$HERE/user-data.yaml" >"$out/user-data"
    echo "instance-id: $NAME" >"$out/meta-data"
    for name in domain network; do envsubst <"$HERE/$name.xml" >"$out/$name.xml"; done
}

fetch_image() {
    [[ ! -e $DIR/$IMAGE ]] || return 0
    local sum
    sum=$(curl --fail --location --silent --show-error "$MIRROR/$IMAGE.CHECKSUM" | grep -Eom1 '[0-9a-f]{64}')
    curl --fail --location --output "$DIR/download" "$MIRROR/$IMAGE"
    sha256sum --check --status <<<"$sum  $DIR/download" || die "the image has the wrong checksum; try again"
    mv "$DIR/download" "$DIR/$IMAGE"
}

create() {
    need qemu-img xorriso curl
    ! virsh dominfo $NAME &>/dev/null || die "an earlier try did not finish; run: vm.sh destroy"
    install -d -m 755 "$DIR"
    fetch_image
    cmd_render "$KEYS"
    qemu-img convert -O qcow2 "$DIR/$IMAGE" "$DIR/disk.qcow2"
    qemu-img resize -q "$DIR/disk.qcow2" 30G
    (umask 077; xorriso -as mkisofs -quiet -volid cidata -joliet -rock -output "$DIR/seed.iso" "$KEYS"/{user,meta}-data)
    chmod 600 "$DIR/disk.qcow2"
    virsh --quiet net-info $NAME &>/dev/null || virsh --quiet net-define "$KEYS/network.xml"
    virsh --quiet define --validate "$KEYS/domain.xml"
    boot 900
    sleep 10 # let cloud-init finish its last step
    cmd_down
    virsh --quiet change-media $NAME sda --eject --config
    rm "$DIR/seed.iso"
    virsh --quiet snapshot-create-as $NAME pristine
}

boot() {
    virsh net-list --name | grep -qx $NAME || virsh --quiet net-start $NAME
    if is_off; then virsh --quiet start $NAME; fi
    wait_for "$1" answers || die "the app does not answer; look with: virsh console $NAME"
}

cmd_up() {
    virsh snapshot-info $NAME pristine &>/dev/null || create >&2
    boot 180 >&2
    printf '%s=%s\n' \
        FORGE_TARGET "admin@$GUEST" \
        FORGE_SSH_KEY "$KEYS/id_ecdsa" \
        FORGE_KNOWN_HOSTS "$KEYS/known_hosts" \
        FORGE_SUDO_PASSWORD_FILE "$KEYS/password" \
        FORGE_HEALTH_URL "http://$GUEST/health" \
        FORGE_APP_UNITS nginx,mission-app,postgresql
}

cmd_down() {
    is_off || virsh --quiet shutdown $NAME
    wait_for 180 is_off || die "it does not shut down; cut its power with: virsh destroy $NAME"
}

cmd_reset() {
    virsh --quiet snapshot-revert $NAME pristine --force
    boot 180
}

cmd_destroy() {
    virsh --quiet destroy $NAME 2>/dev/null || true
    virsh --quiet undefine $NAME --snapshots-metadata 2>/dev/null || true
    virsh --quiet net-destroy $NAME 2>/dev/null || true
    virsh --quiet net-undefine $NAME 2>/dev/null || true
    rm -rf "$KEYS" "$DIR/disk.qcow2" "$DIR/seed.iso"
}

command=${1:-}
shift || usage
case $command in
    render) cmd_render "$@" ;;
    up | reset | down | destroy)
        ((EUID == 0)) || die "run this as root"
        need virsh
        [[ -e /dev/kvm ]] || die "there is no /dev/kvm; turn virtualisation on, or use the embedded lab"
        "cmd_$command"
        ;;
    *) usage ;;
esac
