"""The resolver's name servers and options."""

from __future__ import annotations

from collections.abc import Iterable

from gemma_forge.on_host.daemons.common.daemon import Daemon, FileFormat
from gemma_forge.on_host.daemons.common.reader import Reader, Setting, Source, last_wins

NAME_SERVER = "nameserver"  # the topic of those settings


class Resolver(Reader):
    program = "the resolver"
    places = ("/etc/resolv.conf",)

    def read(self, source: Source) -> Iterable[Setting]:
        rows = ((line, line.text.split()) for line in source.lines(*self.places, comment="[#;]"))
        return last_wins(
            Setting.about(row[0], [w], "", line) for line, row in rows for w in row[1:]
        )


DAEMON = Daemon(
    "resolver",
    readers=(Resolver(),),
    file_formats=(
        FileFormat(("/etc/resolv.conf",), option="{name} {value}", lists="nameserver|options"),
    ),
)
