"""Send our log and our libraries' to a file of JSON lines, and keep them off the terminal."""

import logging
from pathlib import Path

import structlog

FILE_NAME = "gemma-forge.log"


def log_to(state_dir: Path) -> None:
    """Set up logging for this process, to the log file in the state folder."""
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
    # Libraries are held to WARNING, because at lower levels they log whole requests.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("gemma_forge").setLevel(logging.INFO)
    logging.captureWarnings(True)
