"""The host's files as a restore means to leave them. They are read from the disk when needed."""

from __future__ import annotations

import os
from typing import NamedTuple

from gemma_forge.on_host.restore.finder import Finder
from gemma_forge.on_host.store.vault import Vault
from gemma_forge.on_host.system import files
from gemma_forge.on_host.system.files import Entry


class Node:
    """A file or a folder. The names of a hard link share one."""

    def __init__(self, entry: Entry, disk_path: str = "") -> None:
        self.entry = entry  # as it shall be
        self.found = entry  # as the disk has it
        self.disk_path = disk_path  # empty for what has to be made
        self.names = entry.links if disk_path else 0
        self.children: dict[str, Node | None] = {}
        self.places: list[tuple[Node, str]] = []  # each folder and name that it has or had


class Move(NamedTuple):
    old: str
    new: str


Names = dict[str, "Node | None"]  # what each path shall hold


class Draft:
    def __init__(self, vault: Vault) -> None:
        self.edited: dict[Node, None] = {}  # on the disk, to be changed where they are
        self.stages: list[Names | Move] = []
        self.on_disk: dict[str, Node] = {}  # by identity: all that was looked at
        self._vault = vault
        self._made: dict[str, Node] = {}
        self._finder = Finder()
        root = files.describe("/")
        assert root
        self._root = Node(root, "/")
        self.loaded = {"/": self._root}  # by their paths on the disk

    def at(self, path: str) -> Node | None:
        node: Node | None = self._root
        for name in filter(None, path.split("/")):
            node = node and self._child(node, name)
        return node

    def find(self, identity: str, last_seen: str) -> str | None:
        """The path that this file has in the draft."""
        if not identity:
            return None
        known = (self._made.get(identity), self.on_disk.get(identity))
        if path := next(filter(None, map(self._path_of, known)), None):
            return path
        paths = (self._path_of(self._load(path)) for path in self._finder.find(identity, last_seen))
        return next(filter(None, paths), None)

    def names_in(self, folder: Node) -> list[str]:
        on_disk = files.names_in(folder.disk_path) if folder.disk_path else []
        return [n for n in {*on_disk, *folder.children} if folder.children.get(n, True)]

    def content(self, node: Node) -> str:
        if node.entry.is_file and not node.entry.content:
            node.found = node.found._replace(content=files.digest(node.disk_path))
            node.entry = node.entry._replace(content=node.found.content)
        return node.entry.content

    def text(self, node: Node) -> bytes | None:
        if not node.entry.is_file:
            return None
        if node.disk_path and node.entry.content == node.found.content:
            return files.text(node.disk_path)
        return self._vault.text(node.entry.content)

    def edit(self, node: Node, entry: Entry) -> None:
        node.entry = entry
        if node.disk_path:
            self.edited[node] = None

    def make(self, entry: Entry) -> Node:
        node = self._made[entry.identity] = Node(entry)
        return node

    def put(self, path: str, node: Node | None) -> None:
        if not self.stages or isinstance(self.stages[-1], Move):
            self.stages.append({})
        names = self.stages[-1]
        assert isinstance(names, dict)
        names[path] = node
        self._attach(path, node)

    def move(self, old: str, new: str) -> None:
        node = self.at(old)
        self.stages.append(Move(old, new))
        self._attach(old, None)
        self._attach(new, node)

    def needed_stages(self) -> list[Names | Move]:
        """Without the files that would be made only for a later stage to remove them."""
        moved = {path for stage in self.stages if isinstance(stage, Move) for path in stage}
        needed: list[Names | Move] = []
        later: set[str] = set()

        def is_needed(path: str, node: Node | None) -> bool:
            is_plain = node and node.entry.is_file and not node.disk_path and len(node.places) == 1
            return not (
                is_plain and path in later and moved.isdisjoint([path, *files.parents(path)])
            )

        for stage in reversed(self.stages):
            if isinstance(stage, Move):
                needed.append(stage)
            else:
                needed.append({path: node for path, node in stage.items() if is_needed(path, node)})
                later.update(stage)
        return needed[::-1]

    def _attach(self, path: str, node: Node | None) -> None:
        folder, name = os.path.split(path)
        parent = self.at(folder)
        assert parent
        if replaced := self._child(parent, name):
            replaced.names -= 1
        parent.children[name] = node
        if node:
            node.names += 1
            node.places.append((parent, name))

    def _child(self, parent: Node, name: str) -> Node | None:
        if name not in parent.children:
            path = os.path.join(parent.disk_path, name)
            entry = files.describe(path) if parent.disk_path and parent.found.is_folder else None
            node = None
            if entry:
                node = self.on_disk.get(entry.identity) if entry.has_other_names else None
                node = self.on_disk[entry.identity] = node or Node(entry, path)
                node.places.append((parent, name))
                self.loaded[path] = node
            parent.children[name] = node
        return parent.children[name]

    def _load(self, disk_path: str) -> Node | None:
        for path in (*reversed(list(files.parents(disk_path))), disk_path):
            folder, name = os.path.split(path)
            if parent := self.loaded.get(folder):
                self._child(parent, name)
        return self.loaded.get(disk_path)

    def _path_of(self, node: Node | None) -> str | None:
        names = []
        while node and node is not self._root:
            places = ((p, name) for p, name in node.places if p.children[name] is node)
            node, name = next(places, (None, ""))
            names.append(name)
        return "/" + "/".join(reversed(names)) if node else None
