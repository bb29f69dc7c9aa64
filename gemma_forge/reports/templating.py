"""Render HTML pages that are one file each, need no network, and run only their own script."""

import base64
import hashlib
from importlib import resources

import jinja2
from markupsafe import Markup

from gemma_forge import text
from gemma_forge.assessment.open_requirements import by_wait
from gemma_forge.protocol.wording import some
from gemma_forge.record.change_text import fix_label, observed_failure
from gemma_forge.reports import transcript
from gemma_forge.reports.overview import duration


def render(page: str, marking: str, /, **values: object) -> str:
    """Render the template `page`.html, with `page`.css and `page`.js inlined if they exist.

    The site's `marking` stands at the top and at the foot.
    """
    script = _asset(f"{page}.js")
    styles = dict.fromkeys(("report.css", f"{page}.css"))
    return (
        _environment()
        .get_template(f"{page}.html")
        .render(
            style=Markup("".join(map(_asset, styles))),
            script=Markup(script),
            marking=marking,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            **values,
        )
    )


def _environment() -> jinja2.Environment:
    def printable(value: object) -> object:
        return text.printable(value) if type(value) is str else value

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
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
        "format_call": transcript.format_call,
        "number": "{:,}".format,
        "sentence": lambda words: words[:1].upper() + words[1:],
        "plain": lambda name: str(name).replace("_", " "),
    }
    environment.globals |= {"fix_label": fix_label, "observed_failure": observed_failure}
    return environment


def _asset(name: str) -> str:
    path = resources.files(__package__) / "templates" / name
    return path.read_text("utf-8") if path.is_file() else ""
