"""Carry out `init`: write a site file, and with a TARGET also the settings that name the host."""

import asyncio
import contextlib
import getpass
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

from gemma_forge import env_file, paths, text
from gemma_forge.atomic_write import replace_file
from gemma_forge.cli import writing
from gemma_forge.cli.configuration import checked_settings
from gemma_forge.cli.output import say, warn
from gemma_forge.env_file import ENV_FILE
from gemma_forge.errors import ForgeError, UsageError
from gemma_forge.run import init as run_init
from gemma_forge.settings import Address, Settings, load_settings


def init(target: str | None, output: Path, *, with_twin: bool) -> None:
    """Write the site file. With a target, also add the missing settings to `.env`."""
    settings = checked_settings(site=None)
    run_init.check_output(output)
    if target is not None:
        _save_target(target, settings)
        settings = load_settings(site=None)
    is_site_set = True
    with contextlib.suppress(UsageError):  # FORGE_SITE may name the file that is yet to be written
        settings = load_settings()
        is_site_set = settings.site is not None
    asyncio.run(run_init.init(settings, output, say, warn, with_twin=with_twin))
    if target is None or is_site_set:
        print(text.printable(f"Wrote {output}. Fill it in, and set FORGE_SITE={output}."))
        return
    env_file.add({"FORGE_SITE": str(output)})
    print(text.printable(f"Wrote {output}, and set FORGE_SITE in {ENV_FILE}."))
    print("Fill in what applies. Then try the fixes on a twin, and save a plan:")
    print("  gemma-forge rehearse --no-model --save-plan first")


def _save_target(target: str, settings: Settings) -> None:
    """Add the target and its sudo password to the settings, once both are seen to work."""
    try:
        Address.parse(target)
    except ValueError as error:
        cause = f"{text.shorten(target, 60)!r} does not name a host: {error}."
        raise UsageError(cause, "Write it as for ssh, such as admin@web1.") from error
    if settings.target not in (None, target):
        raise UsageError(
            f"FORGE_TARGET already names {settings.target}.",
            f"Give each host a folder of its own, or unset it in the environment or {ENV_FILE}.",
        )
    password = "" if settings.sudo_password_file else _ask_for_password(target)
    _check_login(settings.model_copy(update={"target": target}), password)
    added = {} if env_file.read().get("FORGE_TARGET") == target else {"FORGE_TARGET": target}
    if password:
        added["FORGE_SUDO_PASSWORD_FILE"] = str(_save_password(target, password))
    if added:
        env_file.add(added)
        say(f"Set {' and '.join(added)} in {ENV_FILE}.")


def _ask_for_password(target: str) -> str:
    """Ask for the sudo password. Return an empty one if there is no terminal to ask on."""
    if not sys.stdin.isatty():
        return ""
    try:
        return getpass.getpass(f"sudo password of {target} (it will be saved; Enter for none): ")
    except EOFError:
        return ""
    except UnicodeError as error:
        raise UsageError("The password is not UTF-8 text.", "Type it again.") from error


def _check_login(settings: Settings, typed_password: str) -> None:
    """Log in and become root, with the typed password if there is one."""
    if not typed_password:
        asyncio.run(run_init.check_login(settings))
        return
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        print(typed_password, file=file, flush=True)
        settings = settings.model_copy(update={"sudo_password_file": Path(file.name)})
        try:
            asyncio.run(run_init.check_login(settings))
        except ForgeError as error:
            cure = f"{error.cure} Nothing was saved, so `init` will ask for the password again."
            raise type(error)(error.cause, cure) from error


def _save_password(target: str, password: str) -> Path:
    """Write the password outside the current folder, which may be shared or under git."""
    path = paths.config_dir() / f"{quote(target, safe='@')}.sudo-password"
    with writing.reporting_faults(path):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # an earlier file would pass its mode on
        replace_file(path, f"{password}\n".encode())
    say(f"Saved the sudo password in {path}, which only you can read.")
    return path
