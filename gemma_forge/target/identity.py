"""Which machine a host is, as its helper reports."""

from pydantic import BaseModel


class Identity(BaseModel, frozen=True):
    host_id: str
    host_name: str
