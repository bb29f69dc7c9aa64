"""Every setting, read from the environment or from `.env` in the current folder."""

import os
import re
import shlex
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, AnyHttpUrl, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from gemma_forge import env_file, paths
from gemma_forge.env_file import ENV_FILE
from gemma_forge.errors import UsageError

PREFIX = "FORGE_"
ENCODING = "utf-8-sig"
_TARGET = re.compile(
    r"(?:(?P<user>\S+)@)?(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<host>\w[\w.-]*))(?::(?P<port>\d{1,5}))?"
)


class Role(StrEnum):
    """One of the three agents."""

    ARCHITECT = "architect"
    WORKER = "worker"
    AUDITOR = "auditor"


class Guidance(StrEnum):
    """Whether a briefing names the next call, or only states the facts."""

    FULL = "full"
    LIGHT = "light"


@dataclass(frozen=True)
class Address:
    """A parsed FORGE_TARGET. A part that was left out is None, so that ssh_config can supply it."""

    host: str
    user: str | None
    port: int | None

    @classmethod
    def parse(cls, target: str) -> "Address":
        match = _TARGET.fullmatch(target)
        if not match or not 0 < int(match["port"] or 22) < 65536:
            raise ValueError("expected user@host, user@host:port or an ssh_config alias")
        port = int(match["port"]) if match["port"] else None
        return cls(match["host"] or match["ipv6"], match["user"], port)


@dataclass(frozen=True)
class ModelChoice:
    """The model settings of one role.

    Without a URL, the embedded server is used. Without a model, the one that the server lists is.
    """

    base_url: str | None
    model: str | None
    api_key: SecretStr | None
    thinking: bool


def _is_address(target: str) -> str:
    Address.parse(target)
    return target


def _is_file(path: Path) -> Path:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise ValueError(f"{path} is not a file that this user can read")
    return path


def _has_no_login(url: AnyHttpUrl) -> AnyHttpUrl:
    if url.username or url.password:
        raise ValueError("put the key in FORGE_LLM_API_KEY, not in the URL")
    return url


def _fits_a_header(key: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]+", key.get_secret_value()):
        raise ValueError("a key is ASCII without spaces")
    return key


def _split(value: object) -> object:
    """Split a list at commas and spaces, except inside quotes."""
    if not isinstance(value, str):
        return value
    words = shlex.shlex(value, posix=True)
    words.whitespace += ","
    words.whitespace_split, words.commenters = True, ""
    return list(words)


def _in_lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _are_units(names: tuple[str, ...]) -> tuple[str, ...]:
    if wrong := [name for name in names if not re.fullmatch(r"\w[\w@.:\\-]*", name)]:
        raise ValueError(f"{wrong[0]!r} is not the name of a systemd service")
    return tuple(f"{name.removesuffix('.service')}.service" for name in names)


def _may_be_data(names: tuple[str, ...]) -> tuple[str, ...]:
    """Refuse the system's own folders. Links to them are found later, on the host."""
    for name in names:
        if not name.startswith("/"):
            raise ValueError(f"{name!r} is not a full path on the target")
        # normpath would keep the two slashes of //etc.
        if os.path.normpath(f"/{name.lstrip('/')}") in ("/", "/etc", "/usr"):
            raise ValueError(f"with {name} as data, no change could be restored")
    return names


def _has_no_variable(path: Path) -> Path:
    """Refuse `${HOME}/state`, which would start an empty record in a folder named `${HOME}`."""
    if "${" in str(path):
        raise ValueError("${...} is not expanded; write the path out, or begin it with ~")
    return path


Words = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
LocalPath = Annotated[Path, AfterValidator(Path.expanduser)]
LocalFile = Annotated[LocalPath, AfterValidator(_is_file)]
ServerUrl = Annotated[AnyHttpUrl, AfterValidator(_has_no_login)]
ApiKey = Annotated[SecretStr, AfterValidator(_fits_a_header)]


class Settings(BaseSettings):
    """The `FORGE_*` settings. docs/reference/usage.md describes each of them."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_ignore_empty=True,
        extra="ignore",
        str_strip_whitespace=True,
        frozen=True,
    )

    target: Annotated[str, AfterValidator(_is_address)] | None = None
    ssh_key: LocalFile | None = None
    known_hosts: LocalFile | None = None
    sudo_password_file: LocalFile | None = None

    content: str | None = None
    profile: str | None = None
    tailoring: LocalFile | None = None
    benchmark: LocalFile | None = None
    site: LocalFile | None = None
    waivers: LocalFile | None = None

    health_url: AnyHttpUrl | None = None
    health_command: str | None = None
    app_units: Annotated[Words, AfterValidator(_are_units)] = ()
    app_data: Annotated[Words, AfterValidator(_may_be_data)] = ()

    watchdog_seconds: int = Field(120, ge=5, le=86400)
    boot_seconds: int = Field(300, ge=20, le=86400)
    fix_seconds: int | None = Field(None, ge=1, le=86400)

    llm_base_url: ServerUrl | None = None
    llm_model: str | None = None
    llm_api_key: ApiKey | None = None
    llm_thinking: bool = False
    architect_base_url: ServerUrl | None = None
    architect_model: str | None = None
    architect_api_key: ApiKey | None = None
    architect_thinking: bool | None = None
    worker_base_url: ServerUrl | None = None
    worker_model: str | None = None
    worker_api_key: ApiKey | None = None
    worker_thinking: bool | None = None
    auditor_base_url: ServerUrl | None = None
    auditor_model: str | None = None
    auditor_api_key: ApiKey | None = None
    auditor_thinking: bool | None = None
    escalation_base_url: ServerUrl | None = None
    escalation_model: str | None = None
    escalation_api_key: ApiKey | None = None
    escalation_thinking: bool = False

    guidance: Annotated[Guidance, BeforeValidator(_in_lower_case)] | None = None
    instructions_dir: LocalPath | None = None
    state_dir: Annotated[LocalPath, AfterValidator(_has_no_variable)] = Field(
        default_factory=paths.default_state_dir
    )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        *_: PydanticBaseSettingsSource,
        **__: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Take flags first, then the environment, then `.env` as `env_file` reads it."""
        in_file = {
            name.removeprefix(PREFIX).lower(): value
            for name, value in env_file.read().items()
            if name.startswith(PREFIX) and value
        }
        return init_settings, env_settings, InitSettingsSource(settings_cls, in_file)

    @property
    def target_name(self) -> str:
        return self.target or "lab"

    def model_for(self, role: Role) -> ModelChoice:
        """Return a role's model settings: its own where it has them, or else `FORGE_LLM_*`."""
        url = getattr(self, f"{role}_base_url") or self.llm_base_url
        thinking = getattr(self, f"{role}_thinking")
        return ModelChoice(
            base_url=str(url) if url else None,
            model=getattr(self, f"{role}_model") or self.llm_model,
            api_key=getattr(self, f"{role}_api_key") or self.llm_api_key,
            thinking=self.llm_thinking if thinking is None else thinking,
        )

    def escalated(self) -> "Settings | None":
        """Return these settings with the larger model in every role, or None if none is named.

        Without a URL of its own it is on the usual server, and only then gets that server's key.
        """
        if not (self.escalation_base_url or self.escalation_model):
            return None
        usual_key = None if self.escalation_base_url else self.llm_api_key
        larger = {
            "base_url": self.escalation_base_url or self.llm_base_url,
            "model": self.escalation_model,
            "api_key": self.escalation_api_key or usual_key,
            "thinking": self.escalation_thinking,
        }
        of_roles = {f"{role}_{name}": None for role in Role for name in larger}
        return self.model_copy(update=of_roles | {f"llm_{n}": one for n, one in larger.items()})

    def sudo_password(self) -> str | None:
        """Read the password from its file. Return None if no file is named."""
        if self.sudo_password_file is None:
            return None
        cure = "Save the password alone, on one line, as UTF-8."
        try:
            lines = self.sudo_password_file.read_text(ENCODING).split("\n")
        except UnicodeError as error:
            raise UsageError("FORGE_SUDO_PASSWORD_FILE is not UTF-8 text.", cure) from error
        password = "\n".join(filter(str.strip, lines))
        # sudo would take each further line for another try, and three lock the account.
        if not password or "\n" in password or "\0" in password:
            raise UsageError("FORGE_SUDO_PASSWORD_FILE does not hold exactly one line.", cure)
        return password


def load_settings(**overrides: str | None) -> Settings:
    """Read and check the settings. `overrides` come before the environment and `.env`."""
    try:
        return Settings(**overrides)  # type: ignore[arg-type]
    except ValidationError as error:
        faults = "; ".join(
            f"{PREFIX}{str(fault['loc'][0]).upper()}: {fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors()
        )
        raise UsageError(f"{faults}.", f"Correct it in the environment or {ENV_FILE}.") from None


def check_state_dir(folder: Path) -> None:
    """Refuse a folder in which no run could be recorded, without making it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UsageError(
            f"Runs cannot be recorded in {folder}.",
            "Set FORGE_STATE_DIR to a folder that this user can write.",
        )


def unknown_settings() -> list[str]:
    """Return the `FORGE_*` names that are set and are no settings, so that typos show."""
    names = {name.upper() for name in (*os.environ, *env_file.read())}
    known = {PREFIX + field.upper() for field in Settings.model_fields}
    return sorted(name for name in names - known if name.startswith(PREFIX))
