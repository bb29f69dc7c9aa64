"""Find commands that reboot or stop the host in a script. Only a run itself may reboot."""

import re

_POWER_COMMAND = re.compile(
    r"(?:^|[;&|({]|\b(?:then|else|do|sudo|nohup|exec)\s)[ \t]*(?:/\S*/)?"
    r"(reboot|poweroff|halt|shutdown|(?:tel)?init[ \t]+[016]|systemctl[ \t]+(?:-\S+[ \t]+)*"
    r"(?:(?:soft-)?reboot|poweroff|halt|kexec|suspend|hibernate|emergency|rescue))"
    r"(?=[ \t]*(?:$|[;&#>]|\s[-+]|\snow\b))",
    re.MULTILINE,
)


def power_command(script: str) -> str | None:
    """Return the script's first such command. The watchdog is there for disguised ones."""
    found = _POWER_COMMAND.search(script)
    return found[1] if found else None
