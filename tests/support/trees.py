"""The helper's journal and restore, on trees of a test's own."""

import os
import stat
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from gemma_forge.on_host.restore.file_restore import FileRestore
from gemma_forge.on_host.store import copies
from gemma_forge.on_host.store.snapshot import Snapshotter
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.tracing import steps
from gemma_forge.on_host.tracing.coverage import Coverage
from gemma_forge.on_host.tracing.journal import Journal
from gemma_forge.on_host.tracing.steps import Author
from gemma_forge.on_host.tracing.tracer import Tracer


class OpenChange:
    """Its store is in `folder`, and its fixes run in the current folder."""

    def __init__(self, folder, areas=None, settings=()):
        self.store = Path(folder).absolute()
        self.store.mkdir(exist_ok=True)
        self.vault = Vault(f"{self.store}/vault")
        self._coverage = Coverage(areas or {}, settings)
        self.reload()

    def reload(self):
        """As the watchdog does, which knows only what is on the disk."""
        snapshotter = Snapshotter(self.vault)
        self.journal = Journal(f"{self.store}/journal", self.vault, snapshotter, self._coverage)

    def run(self, *argv):
        self.journal.begin(Author.FIX)
        self.tracer = Tracer(self.journal)
        try:
            return self.tracer.run(argv, 120, os.getcwd())
        finally:
            self.journal.end()

    def fix(self, script):
        done = self.run("bash", "-ec", script)
        assert done.status == 0, done.stderr

    def python(self, code):
        done = self.run(sys.executable, "-I", "-S", "-B", "-c", code)
        assert done.status == 0, done.stderr

    def changed(self):
        return [os.path.relpath(path) for path in steps.net_changes(self.journal.steps())]

    def restore(self):
        """Returns the paths that could not be restored."""
        kept = copies.Copies(f"{self.store}/copies", self.vault)
        restore = FileRestore(self.journal, self.vault, kept)
        _, left = restore.run()
        restore.write_notices()
        return [os.path.relpath(path) for path in left]

    def notices(self):
        told = copies.pending_notices(f"{self.store}/copies")
        copies.forget_notices(f"{self.store}/copies")
        return {os.path.relpath(notice.path): notice for notice in told}


def shell(script):
    """Someone else's work."""
    return subprocess.check_output(["bash", "-ec", script], text=True)


def paths(root):
    return sorted(os.path.join(top, n) for top, a, b in os.walk(root) for n in (*a, *b))


def picture(root):
    """Taken with none of the helper's code."""
    facts, names = {}, defaultdict(list)
    for path in paths(root):
        info, name = os.lstat(path), os.path.relpath(path, root)
        content = os.readlink(path) if stat.S_ISLNK(info.st_mode) else None
        if stat.S_ISREG(info.st_mode):
            with open(path, "rb") as file:
                content = file.read()
        listed = os.listxattr(path, follow_symlinks=False)
        xattrs = {name: os.getxattr(path, name, follow_symlinks=False) for name in listed}
        facts[name] = (info.st_mode, info.st_uid, info.st_gid, content, xattrs)
        names[info.st_ino].append(name)
    return facts, sorted(names.values())
