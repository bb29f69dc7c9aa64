"""Send ADK's spans of agents, model calls and tools to an OTLP endpoint, if the user named one."""

import contextlib
import os
from collections.abc import Callable, Iterator

from gemma_forge import env_file

EXPORT_SECONDS = 3  # a collector that is down delays the end of a run by about this long


def _option(name: str) -> str:
    """Read an OTLP setting. The one for traces wins over the general one."""
    found = (os.environ.get(f"OTEL_EXPORTER_OTLP_{kind}{name}") for kind in ("TRACES_", ""))
    return next(filter(None, found), "")


@contextlib.contextmanager
def traced(run_id: str, warn: Callable[[str], None]) -> Iterator[None]:
    """Send the spans of the block, if an endpoint is set in the environment or in .env."""
    for name, value in env_file.read().items():
        if name.startswith("OTEL_") and value:
            os.environ.setdefault(name, value)
    if not _option("ENDPOINT") or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        yield
        return
    if _option("PROTOCOL") not in ("", "http/protobuf"):
        warn("no traces are sent. Set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf.")
        yield
        return
    with _exporting(run_id):
        yield


@contextlib.contextmanager
def _exporting(run_id: str) -> Iterator[None]:
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    # Prompts describe the host's weak points, and ADK would put them into every span.
    os.environ["ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS"] = "false"
    service = os.environ.get("OTEL_SERVICE_NAME") or "gemma-forge"
    provider = TracerProvider(resource=Resource.create({"service.name": service}))
    exporter = OTLPSpanExporter(timeout=None if _option("TIMEOUT") else EXPORT_SECONDS)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    tracer = provider.get_tracer("gemma_forge")
    try:
        with tracer.start_as_current_span("remediate", attributes={"gemma_forge.run_id": run_id}):
            yield
    finally:
        provider.shutdown()
