"""The lab as a virtual machine. Under emulation a boot takes minutes, so tests share one."""

from pathlib import Path

from tests.support.lab import Lab

SETTINGS = """
find /etc /boot -type f -not -name 'gemma-forge-watchdog*' -printf '%p %m %U:%G %s %Z\\n'
find /etc /boot -not -type f -not -name 'gemma-forge-watchdog*' -printf '%p %y %l\\n'
cat /etc/fstab /boot/loader/entries/* /boot/grub2/grub.cfg; cksum /boot/initramfs-*
xargs -n1 </proc/cmdline | grep -v BOOT_IMAGE; getenforce; sysctl kernel.panic; rpm -qa
auditctl -s | grep ^enabled; auditctl -l; pgrep -c fapolicyd; systemctl --failed --plain --no-legend
findmnt -rn -t xfs,vfat -o TARGET,VFS-OPTIONS
"""


class VirtualLab(Lab):
    def __init__(self, instance=None):
        super().__init__(instance, lived_in=False)
        self.own_settings = {"FORGE_SITE": str(Path(__file__).with_name("vm_site.yaml"))}

    def control(self, *arguments):
        return super().control(*arguments, *["--vm"] * (arguments[0] in ("build", "reset")))

    def fingerprint(self):
        """Without the backup that augenrules makes at a boot."""
        return {line for line in self.root(SETTINGS).splitlines() if "audit.rules.prev" not in line}

    def console(self):
        folder = Path(self.environment["FORGE_SSH_KEY"]).parent
        log = folder / f"run{self._variables.get('FORGELAB_INSTANCE', '')}" / "console.log"
        return log.read_text(errors="replace")

    def boots(self):
        return self.console().count("Booting `")
