"""Which machine a host is, as its helper reports."""

from pydantic import BaseModel, Field

from gemma_forge.protocol.addresses import is_loopback


class Identity(BaseModel, frozen=True):
    host_id: str
    host_name: str
    # A scan that an older role has fetched lacks these.
    cards: tuple[str, ...] = ()  # digests of the network cards' hardware addresses
    boot: str = ""
    uptime: float | None = Field(None, ge=0, lt=1e10)  # seconds


def names_one_host(address: str) -> bool:
    """Tell whether an address can stand for a host. Every host has the loopback addresses."""
    return not is_loopback(address)
