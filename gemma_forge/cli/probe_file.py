"""Carry out `probe FILE`, and print the diagnosis that ends every probe. No import is slow."""

from collections.abc import Sequence
from pathlib import Path

from gemma_forge.cli.output import row
from gemma_forge.models.probing import faults, gguf_header
from gemma_forge.models.probing.faults import LayerFault


def probe_file(path: Path) -> bool:
    """Check the chat template in a model file, and return whether the agents can work with it."""
    header = gguf_header.read(path)
    row("File", f"{path}; architecture {header.architecture or 'not stated'}")
    row("Template", str(header.template or "none"))
    found = faults.of_template(header.template) if header.template else [faults.missing_template()]
    return show_diagnosis(list(found))


def show_diagnosis(found: Sequence[LayerFault]) -> bool:
    """Print each fault with its cure, and return whether the agents can work."""
    print()
    for fault in found:
        label, style = ("Fault", "bold red") if fault.fatal else ("Warning", "bold yellow")
        row(label, f"{fault.layer.capitalize()}: {fault.problem}", style)
        row("  Cure", fault.cure, "dim")
    usable = not any(fault.fatal for fault in found)
    verdict = "The agents can work with this." if usable else "The agents cannot work with this."
    row("Diagnosis", verdict if found else "No fault was found.")
    return usable
