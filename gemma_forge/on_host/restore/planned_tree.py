"""A model in memory of the host's files, as a restore means to leave them.

The planner edits this tree in place of the disk, so it can reverse a long list of steps and change
nothing. A path is read from the disk when it is first asked for. The tree also lists what must be
done to the disk to match it, and `writer` does that.
"""

from __future__ import annotations

import os
from typing import NamedTuple

from gemma_forge.on_host.restore.finder import RenameFinder
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import FileState


class PlannedFile:
    """A file, a folder or a link in the tree. All the names of a hard link share one."""

    def __init__(self, state: FileState, disk_path: str = "") -> None:
        self.state = state  # the state that it is to have
        self.found = state  # the state that it has on the disk
        self.disk_path = disk_path  # where it is on the disk; empty if it has to be made
        self.names = state.links if disk_path else 0  # how many names it is to have
        self.children: dict[str, PlannedFile | None] = {}  # by name; None: known to be absent
        self.places: list[tuple[PlannedFile, str]] = []  # each folder and name that it has or had


class PlannedRename(NamedTuple):
    """A rename that the writer is to carry out."""

    old: str
    new: str


PlannedNames = dict[str, "PlannedFile | None"]  # by path: what it is to hold, or None to remove it


class PlannedTree:
    """The tree, and the work that makes the disk match it: first `edited`, then `stages`.

    A stage here is one rename, or a group of paths to put or remove between two renames. The paths
    in a stage hold only after the renames of the stages before it.
    """

    def __init__(self, vault: Vault) -> None:
        self.edited: dict[PlannedFile, None] = {}  # files on the disk that are changed in place
        self.stages: list[PlannedNames | PlannedRename] = []
        self.on_disk: dict[str, PlannedFile] = {}  # by identity: every file read from the disk
        self._vault = vault
        self._made: dict[str, PlannedFile] = {}
        self._finder = RenameFinder()
        root = files.describe("/")
        assert root
        self._root = PlannedFile(root, "/")
        self.loaded = {"/": self._root}  # the files read from the disk, by their paths there

    def at(self, path: str) -> PlannedFile | None:
        """Return what the tree has at this path."""
        file: PlannedFile | None = self._root
        for name in filter(None, path.split("/")):
            file = file and self._child(file, name)
        return file

    def find(self, identity: str, last_seen: str) -> str | None:
        """Return the path that the file with this identity has in the tree, if it has one.

        If the tree does not know the file yet, the disk is searched near the path `last_seen`.
        """
        if not identity:
            return None
        known = (self._made.get(identity), self.on_disk.get(identity))
        if path := next(filter(None, map(self._path_of, known)), None):
            return path
        paths = (self._path_of(self._load(path)) for path in self._finder.find(identity, last_seen))
        return next(filter(None, paths), None)

    def names_in(self, folder: PlannedFile) -> list[str]:
        on_disk = files.names_in(folder.disk_path) if folder.disk_path else []
        return [n for n in {*on_disk, *folder.children} if folder.children.get(n, True)]

    def content(self, file: PlannedFile) -> str:
        """Return the file's digest, and read the file from the disk if that is not known yet."""
        if file.state.is_file and not file.state.content:
            file.found = file.found._replace(content=files.digest(file.disk_path))
            file.state = file.state._replace(content=file.found.content)
        return file.state.content

    def text(self, file: PlannedFile) -> bytes | None:
        """Return the text that the file is to have, or None if it is not a text file."""
        if not file.state.is_file:
            return None
        if file.disk_path and file.state.content == file.found.content:
            return files.text(file.disk_path)
        return self._vault.text(file.state.content)

    def edit(self, file: PlannedFile, state: FileState) -> None:
        """Plan to give a file this state, in place."""
        file.state = state
        if file.disk_path:
            self.edited[file] = None

    def make(self, state: FileState) -> PlannedFile:
        """Plan a new file with this state. It has no path until it is given to `put`."""
        file = self._made[state.identity] = PlannedFile(state)
        return file

    def put(self, path: str, file: PlannedFile | None) -> None:
        """Plan to have this file at the path, or with None to remove the path."""
        if not self.stages or isinstance(self.stages[-1], PlannedRename):
            self.stages.append({})
        names = self.stages[-1]
        assert isinstance(names, dict)
        names[path] = file
        self._attach(path, file)

    def move(self, old: str, new: str) -> None:
        """Plan a rename."""
        file = self.at(old)
        self.stages.append(PlannedRename(old, new))
        self._attach(old, None)
        self._attach(new, file)

    def needed_stages(self) -> list[PlannedNames | PlannedRename]:
        """List the stages, without files that one would make only for a later one to remove."""
        moved = {
            path for stage in self.stages if isinstance(stage, PlannedRename) for path in stage
        }
        needed: list[PlannedNames | PlannedRename] = []
        later: set[str] = set()

        def is_needed(path: str, file: PlannedFile | None) -> bool:
            is_plain = file and file.state.is_file and not file.disk_path and len(file.places) == 1
            return not (
                is_plain and path in later and moved.isdisjoint([path, *files.parents(path)])
            )

        for stage in reversed(self.stages):
            if isinstance(stage, PlannedRename):
                needed.append(stage)
            else:
                needed.append({path: file for path, file in stage.items() if is_needed(path, file)})
                later.update(stage)
        return needed[::-1]

    def _attach(self, path: str, file: PlannedFile | None) -> None:
        folder, name = os.path.split(path)
        parent = self.at(folder)
        assert parent
        if replaced := self._child(parent, name):
            replaced.names -= 1
        parent.children[name] = file
        if file:
            file.names += 1
            file.places.append((parent, name))

    def _child(self, parent: PlannedFile, name: str) -> PlannedFile | None:
        """Return what a folder has under this name, reading it from the disk the first time."""
        if name not in parent.children:
            path = os.path.join(parent.disk_path, name)
            state = files.describe(path) if parent.disk_path and parent.found.is_folder else None
            file = None
            if state:
                file = self.on_disk.get(state.identity) if state.has_other_names else None
                file = self.on_disk[state.identity] = file or PlannedFile(state, path)
                file.places.append((parent, name))
                self.loaded[path] = file
            parent.children[name] = file
        return parent.children[name]

    def _load(self, disk_path: str) -> PlannedFile | None:
        """Return the file that the disk has at this path, wherever the tree has moved it."""
        for path in (*reversed(list(files.parents(disk_path))), disk_path):
            folder, name = os.path.split(path)
            if parent := self.loaded.get(folder):
                self._child(parent, name)
        return self.loaded.get(disk_path)

    def _path_of(self, file: PlannedFile | None) -> str | None:
        names = []
        while file and file is not self._root:
            places = ((p, name) for p, name in file.places if p.children[name] is file)
            file, name = next(places, (None, ""))
            names.append(name)
        return "/" + "/".join(reversed(names)) if file else None
