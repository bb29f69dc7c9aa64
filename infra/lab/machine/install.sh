#!/bin/bash
# Runs in the machine's first boot, from a second disk: it partitions the real one and fills it.
set -euo pipefail
grep -q systemd.unit=lab-install.service /proc/cmdline || { echo "only lab.sh build runs this" >&2; exit 1; }
DISK=/dev/vda NEW=/mnt
# The STIG's layout, with its kickstart's 3 GB for /var. /tmp has no partition.
VOLUMES=(root:/:6G home:/home:1G var:/var:3G log:/var/log:1G audit:/var/log/audit:512M vartmp:/var/tmp:1G)

printf '%s\n' 'size=100M, type=ef' 'size=1G, type=83, bootable' 'type=8e' | sfdisk --quiet $DISK
udevadm settle
vgcreate --quiet rl ${DISK}3

# add SOURCE POINT TYPE OPTIONS
add() {
    mkdir -p "$NEW$2"
    mount -t "$3" "$1" "$NEW$2"
    echo "$* 0 0" >>/run/fstab
}
for volume in "${VOLUMES[@]}"; do
    IFS=: read -r name point size <<<"$volume"
    lvcreate --quiet --yes --name "$name" --size "$size" rl
    mkfs.xfs -q "/dev/mapper/rl-$name"
    add "/dev/mapper/rl-$name" "$point" xfs defaults
done
mkfs.xfs -q ${DISK}2
mkfs.vfat ${DISK}1
add "UUID=$(blkid -p -o value -s UUID ${DISK}2)" /boot xfs defaults
add "UUID=$(blkid -p -o value -s UUID ${DISK}1)" /boot/efi vfat umask=0077,shortname=winnt

rsync -aHAx --numeric-ids --exclude={/setup,/lost+found,/boot/efi,lab-install.service} / $NEW/
cp /run/fstab $NEW/etc/fstab
awk -v new=$NEW '$3 == "xfs" { print new $2 }' /run/fstab |
    xargs setfiles -F -m -r $NEW /etc/selinux/targeted/contexts/files/file_contexts
dd if=/boot/grub2/i386-pc/boot.img of=$DISK bs=440 count=1 conv=notrunc status=none
dd if=/boot/grub2/i386-pc/core.img of=$DISK bs=512 seek=1 conv=notrunc status=none
umount --recursive $NEW
sync
echo 'lab: installed'
