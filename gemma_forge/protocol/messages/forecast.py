"""Requests with which a plan learns what its fixes would meet on the host. They change nothing."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gemma_forge.protocol.link import SLOW_SECONDS, Request
from gemma_forge.protocol.rule_spec import ExpectedSetting
from gemma_forge.protocol.screening import Verbatim


@dataclass(frozen=True)
class Lag:
    """A setting that a running program would not take up from an edit of its files alone."""

    program: Verbatim
    name: Verbatim
    reason: str


@dataclass(frozen=True)
class FindLags(Request[Mapping[Verbatim, tuple[Lag, ...]]]):
    """List by rule the settings that would still have to be loaded, once the files have them."""

    answer_seconds = SLOW_SECONDS

    expected: Mapping[str, Sequence[ExpectedSetting]]  # by rule


class Exposure(str, enum.Enum):
    """Something on the host that a known risk would hit. `order.toml` has these values."""

    SUDO_WITHOUT_PASSWORD = "sudo without a password"
    ROOT_LOGINS = "root's logins"
    SSH_KEYS = "SSH keys"
    PASSWORDS = "passwords"
    DIRECTORY = "directory logins"
    PORTS = "ports"
    UNPACKAGED_CODE = "unpackaged code"
    USB_DEVICES = "USB devices"
    AUDIT_DISK = "audit disk"
    SELINUX_MODE = "SELinux mode"


@dataclass(frozen=True)
class DescribeExposure(Request[str]):
    """Say in a sentence what the host has of one kind of exposure, or that it has none."""

    answer_seconds = SLOW_SECONDS

    exposure: Exposure
