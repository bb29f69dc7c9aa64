"""Pack the code that runs on the host into one zip that Python can run."""

import io
import zipfile
from importlib import resources

_PACKAGES = ("protocol", "engine", "on_host")
# The watchdog and the twin run from the same file, and should load as little as they can. So each
# command imports only its own code, and does so before any fix runs.
_MAIN = """\
import sys

def serve(*arguments):
    from gemma_forge.on_host import server

    server.serve(*arguments)

def take_step(*arguments):
    from gemma_forge.on_host.role import rollout

    rollout.serve(*arguments)

def ordinary_router():
    from gemma_forge.on_host import server

    return server.router_inside_twin()

if sys.argv[1:] == ["keep-twin"]:
    from gemma_forge.on_host.twin import keeper

    keeper.serve()
elif sys.argv[1:] == ["reside"]:
    from gemma_forge.on_host.twin import resident

    resident.serve(ordinary_router)
else:
    from gemma_forge.on_host.main import main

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
                elif file.name.endswith((".py", ".service", ".sh")):
                    archive.writestr(f"{place}/{file.name}", file.read_bytes())
    return buffer.getvalue()
