# shellcheck shell=bash
# shellcheck disable=SC2034 # build.sh reads MIRROR
# The stages that turn the container's image into a disk that boots. build.sh sources this file.

VM_HOST_PACKAGES=(qemu-system-x86 qemu-utils e2fsprogs python3)

# vm_debs STATE: as debs, for the rows that the machine adds.
vm_debs() { awk -v state="$1" '!/^#/ && $2 == state { for (i = 3; i <= NF; i++) print $i }' "$HERE/machine/rpm-map"; }

build_vm_packages() {
    local debs=$LAB_DIR/vm-debs
    MIRROR=$(mirror)
    rm -rf "$debs" "$LAB_DIR/apt"
    mkdir -p "$debs/grub"
    suite_apt trixie update
    cp "$LAB_DIR/image/var/lib/dpkg/status" "$LAB_DIR/apt/trixie/status"
    # shellcheck disable=SC2046
    suite_apt trixie install -y --download-only $(vm_debs base) $(vm_debs available) $(debs available)
    mv "$LAB_DIR"/apt/trixie/archives/*.deb "$debs/"
    # GRUB reads BLS entries from 2.14 on, and Debian 13 has 2.12.
    suite_apt forky update
    (cd "$debs/grub" && suite_apt forky download grub-pc-bin grub2-common)
    rm -rf "$LAB_DIR/apt"
}

build_vm_tree() {
    local tree=$LAB_DIR/vm-tree NAME=forgelab-vm-build
    local container=("${NSPAWN[@]}" --machine="$NAME" --directory="$tree" --private-network --console=pipe)
    rm -rf --one-file-system "$tree"
    cp -a "$LAB_DIR/image" "$tree"
    cp -r --no-preserve=mode "$HERE/machine" "$tree/setup"
    cp -r "$LAB_DIR/vm-debs" "$tree/setup/debs"
    chown -R "$UID_BASE:$UID_BASE" "$tree/setup"
    (in_cgroup "${container[@]}" --private-users-ownership=off bash /setup/provision.sh </dev/null)
    # The machine has no user namespace, so the files get their plain owners back.
    (in_cgroup "${container[@]}" --private-users=0 --private-users-ownership=chown true </dev/null)
}

# The tree boots once and installs itself on the disk, so this machine needs no LVM, XFS or SELinux.
build_vm_disk() {
    local tree=$LAB_DIR/vm-tree source=$LAB_DIR/vm-source.img disk=$LAB_DIR/vm-image.qcow2
    build_vm_tree
    rm -f "$source" "$LAB_DIR"/vm*.qcow2
    mkfs.ext4 -q -d "$tree" "$source" 4G
    qemu-img create -q -f qcow2 "$disk" 20G
    choose_qemu 2>&8
    timeout 3600 "${QEMU[@]}" -nic none -no-reboot -serial "file:$LAB_DIR/vm-install.log" \
        -drive "file=$disk,if=virtio,cache=unsafe" -drive "file=$source,format=raw,if=virtio,cache=unsafe" \
        -kernel "$tree"/boot/vmlinuz-* -initrd "$tree"/boot/initramfs-*.img \
        -append "root=/dev/vdb rw console=ttyS0 quiet mitigations=off selinux=0 panic=-1 systemd.unit=lab-install.service" 9>&-
    cat "$LAB_DIR/vm-install.log"
    grep -q 'lab: installed' "$LAB_DIR/vm-install.log"
    rm -rf --one-file-system "$tree" "$source"
}

build_vm_stages() {
    [[ $(uname -m) == x86_64 ]] || die "the lab's virtual machine needs an x86-64 host"
    exec 9>"$LAB_DIR/lock"
    flock 9
    host_packages "${VM_HOST_PACKAGES[@]}" >>"$LAB_DIR/build.log" 2>&1
    stage vm_packages "$(declare -f build_vm_packages; vm_debs base; vm_debs available; cat "$LAB_DIR/base.stamp")"
    stage vm_disk "$(declare -f build_vm_tree build_vm_disk; checksums machine; cat "$LAB_DIR"/image/etc/ssh/*.pub)"
}
