"""Render HTML pages that are one file each, need no network, and run only their own script."""

import base64
import functools
import hashlib
from collections.abc import Sequence

import jinja2
from markupsafe import Markup

from gemma_forge import text
from gemma_forge.assessment.open_requirements import by_wait
from gemma_forge.protocol.wording import some
from gemma_forge.reports import transcript
from gemma_forge.reports.overview import clock, duration


class Templates:
    """The templates, styles and scripts in a package's folder `templates`, and those of reports."""

    def __init__(self, package: str = __package__) -> None:
        self._loader = jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, (package, __package__))))
        self._environment = _environment(self._loader)

    def page(self, name: str, marking: str, /, parts: Sequence[str] = (), **values: object) -> str:
        """Render `name`.html, with the .css and .js files of its `parts` and of `name` inlined.

        The site's `marking` stands at the top and at the foot.
        """
        script = self._joined(".js", [*parts, name])
        return self.fragment(
            name,
            style=Markup(self._joined(".css", ["report", *parts, name])),
            script=Markup(script),
            marking=marking,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            **values,
        )

    def fragment(self, name: str, /, **values: object) -> str:
        """Render `name`.html alone."""
        return self._environment.get_template(f"{name}.html").render(**values)

    def _joined(self, suffix: str, names: Sequence[str]) -> str:
        """Join the files that have these names and this suffix, each once, where they exist."""
        known = self._loader.list_templates()
        files = (name + suffix for name in dict.fromkeys(names) if name + suffix in known)
        return "".join(self._loader.get_source(self._environment, file)[0] for file in files)


def render(page: str, marking: str, /, parts: Sequence[str] = (), **values: object) -> str:
    """Render one of this package's pages."""
    return _own().page(page, marking, parts, **values)


_own = functools.cache(Templates)


def _environment(loader: jinja2.BaseLoader) -> jinja2.Environment:
    def printable(value: object) -> object:
        return text.printable(value) if type(value) is str else value

    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": duration,
        "of": text.count,
        "tagged": lambda table, tag: [row for row in table if tag in row.tags],
        "key": lambda change: f"{change.run_id}-{change.number}",
        "some": some,
        "by_wait": by_wait,
        "argument": transcript.format_argument,
        "clock": clock,
        "number": "{:,}".format,
        "sentence": lambda words: words[:1].upper() + words[1:],
        "plain": lambda name: str(name).replace("_", " "),
    }
    return environment
