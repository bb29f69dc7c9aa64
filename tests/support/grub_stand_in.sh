#!/bin/bash
# Gives a container what the boot guard needs: an entry, and a unit that plays GRUB at each boot.
# The unit follows the guard's real menu, shows the chosen arguments in /proc/cmdline, and adds the
# kind of boot to /var/log/boots. The arguments `no-boot` and `no-app` spoil a trial.
set -euo pipefail

if [[ ${1:-} != boot ]]; then
    release=$(uname -r)
    mkdir -p /boot/grub2 /boot/loader/entries
    touch "/boot/vmlinuz-$release" "/boot/initramfs-$release.img"
    printf 'blscfg\nsource custom.cfg\n' >/boot/grub2/grub.cfg
    printf 'linux /boot/vmlinuz-%s\ninitrd /boot/initramfs-%s.img\noptions ro\n' \
        "$release" "$release" >/boot/loader/entries/lab.conf
    printf '%s\n' '[Unit]' DefaultDependencies=no Before=sysinit.target \
        '[Service]' Type=oneshot RemainAfterExit=yes "ExecStart=/bin/bash $0 boot" \
        '[Install]' WantedBy=sysinit.target >/etc/systemd/system/grub-stand-in.service
    systemctl enable --quiet grub-stand-in
    exit
fi

menu=/boot/grub2/custom.cfg tries=/boot/grub2/gemma-forge/tries
[[ -e $menu ]] || { echo ordinary >>/var/log/boots; exit; }
arguments=$(grep -o 'if linux [^;]*' $menu || true)
if [[ $arguments ]] && ! grep -q forge_tries=0 $tries; then
    sed -i 's/forge_tries=./forge_tries=0/' $tries # a container has no boot that only sets labels
else
    arguments=$(grep '^  linux ' $menu)
fi
echo "$arguments" >/run/cmdline
mount --bind /run/cmdline /proc/cmdline
case $arguments in
    *boot=fallback*)
        echo fallback >>/var/log/boots
        python3 -I /etc/gemma-forge-boot-guard/helper.pyz fall-back
        sleep 60 ;;
    *no-boot*boot=trial*)
        echo "failed trial" >>/var/log/boots
        systemctl reboot --no-block
        sleep 60 ;;
    *no-app*boot=trial*)
        echo trial >>/var/log/boots
        mount --bind /dev/null /usr/sbin/nginx ;;
    *boot=trial*) echo trial >>/var/log/boots ;;
    *) echo good >>/var/log/boots ;;
esac
