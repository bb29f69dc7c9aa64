"""Pack the code that runs on the host into one zip that Python can run."""

import io
import zipfile
from importlib import resources

_PACKAGES = ("protocol", "engine", "on_host")
# The watchdog runs from the same file and should load as little as it can. So the handlers and the
# role's code are imported only by their own commands, which do so before any fix runs.
_MAIN = """\
from gemma_forge.on_host.main import main

def serve(*arguments):
    from gemma_forge.on_host import server

    server.serve(*arguments)

def take_step(*arguments):
    from gemma_forge.on_host.role import rollout

    rollout.serve(*arguments)

main(serve, take_step)
"""


def build() -> bytes:
    """Return the helper's program, which a run and the Ansible role both send to the host.

    It is compressed, because a copy stays in the host's store for as long as a change is kept.
    """
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", _MAIN)
        archive.writestr("gemma_forge/__init__.py", "")
        errors = resources.files("gemma_forge") / "errors.py"
        archive.writestr("gemma_forge/errors.py", errors.read_bytes())
        folders = {f"gemma_forge/{n}": resources.files("gemma_forge") / n for n in _PACKAGES}
        while folders:
            place, folder = folders.popitem()
            for file in folder.iterdir():
                if (file / "__init__.py").is_file():
                    folders[f"{place}/{file.name}"] = file
                elif file.name.endswith((".py", ".service")):
                    archive.writestr(f"{place}/{file.name}", file.read_bytes())
    return buffer.getvalue()
