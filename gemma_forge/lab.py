"""Control the embedded lab, a disposable target on this machine, through `infra/lab/lab.sh`."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence

from gemma_forge import paths
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.settings import PREFIX, Settings, load_settings


def _command(*arguments: str) -> list[str]:
    if os.geteuid() != 0:
        raise UsageError(
            "The embedded lab needs root, because it boots a container on this machine.",
            "Run this as root, or name a host of your own in FORGE_TARGET.",
        )
    return ["bash", str(paths.infra("lab") / "lab.sh"), *arguments]


def _run(step: str, *options: str) -> None:
    if subprocess.run(_command(step, *options), stdout=sys.stderr, check=False).returncode:
        raise ForgeError(
            f"The lab's {step} step failed.",
            "Fix the error that is shown above, and try again. Finished steps are not repeated.",
        )


def up(
    say: Callable[[str], None],
    *,
    pristine: bool = False,
    lived_in: bool = False,
    server: bool = False,
    vm: bool = False,
) -> None:
    """Build the lab if need be, and boot it. With `pristine`, all changes made in it are lost.

    If the lab is already running as a virtual machine, it stays one, even without `vm`.
    """
    guest = "a virtual machine" if vm else "a container"
    say(f"Starting the lab, which needs root: it installs Debian packages here and boots {guest}.")
    kind = ["--vm"] if vm else []
    _run("build", *kind)
    additions = []
    if lived_in:
        additions.append("--lived-in")
    if server:
        additions.append("--server")
    _run("reset" if pristine else "up", *kind, *additions)


def is_up() -> bool:
    return (
        subprocess.run(_command("root", "true"), capture_output=True, check=False).returncode == 0
    )


def down() -> None:
    _run("down")


def check() -> int:
    """Print whether the work on a lived-in lab or a server is intact. Return the exit status."""
    return subprocess.run(_command("check"), check=False).returncode


def ssh(command: Sequence[str]) -> int:
    """Log in to the lab or run a command there, and return the exit status."""
    return subprocess.run(_command("ssh", *command), check=False).returncode


def environment() -> dict[str, str]:
    """Return the `FORGE_*` settings that name the lab, as they would name any other host."""
    lines = subprocess.check_output(_command("env"), text=True).splitlines()
    return dict(line.split("=", 1) for line in lines)


def fill_in(settings: Settings) -> Settings:
    """Return the settings with the lab's values added wherever the user gave none."""
    fields = {name.removeprefix(PREFIX).lower(): value for name, value in environment().items()}
    return load_settings(**{k: v for k, v in fields.items() if getattr(settings, k) is None})
