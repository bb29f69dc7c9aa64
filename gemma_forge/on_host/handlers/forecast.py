"""Handlers for what a plan asks about the host."""

from __future__ import annotations

from gemma_forge.on_host.inspection import exposure, lags
from gemma_forge.protocol.link import Route
from gemma_forge.protocol.messages.forecast import DescribeExposure, FindLags


def routes() -> list[Route]:
    return [
        FindLags.answered_by(lambda request: lags.find(request.expected)),
        DescribeExposure.answered_by(lambda request: exposure.describe(request.exposure)),
    ]
