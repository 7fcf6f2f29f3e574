"""The Jinja templates in index_site/."""

from functools import cache

import jinja2

from wheelyard.model.sizes import format_size
from wheelyard.model.words import counted
from wheelyard.pages.fragments import wheel_facts, wheel_link


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("wheelyard", "index_site"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters["size"] = format_size
    environment.filters["counted"] = counted
    environment.globals.update(wheel_link=wheel_link, wheel_facts=wheel_facts)
    return environment


def render(template: str, **values: object) -> bytes:
    return _environment().get_template(template).render(**values).encode(errors="replace")
