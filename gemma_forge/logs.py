"""Send our log and our libraries' to a file of JSON lines, and keep them off the terminal."""

import logging
from pathlib import Path

import structlog

FILE_NAME = "gemma-forge.log"


def log_to(state_dir: Path) -> None:
    stamps: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*stamps, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler = logging.FileHandler(state_dir / FILE_NAME, encoding="utf-8", delay=True)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processor=structlog.processors.JSONRenderer(), foreign_pre_chain=stamps
        )
    )
    # Libraries log whole requests below WARNING.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("gemma_forge").setLevel(logging.INFO)
    logging.captureWarnings(True)
