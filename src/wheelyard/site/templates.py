"""The Jinja templates in index_site/, and the HTML that is written once for each wheel."""

from functools import cache
from html import escape

import jinja2
from markupsafe import Markup

from wheelyard.model.text import counted, format_size
from wheelyard.store.inventory import PublishedWheel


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


# These two are not Jinja macros, which took a third of the time of `index`.
def wheel_link(published: PublishedWheel, root: str) -> Markup:
    """With all that an installer reads from it."""
    wheel, yanked = published.wheel, published.yanked
    text = f'href="{escape(published.url(root))}#sha256={wheel.sha256}"'
    if wheel.requires_python:
        text += f' data-requires-python="{escape(wheel.requires_python)}"'
    # Not its old name too: with that, pip 22.3 to 23.1 refuse a wheel whose name has an underscore or a capital.
    if wheel.metadata_sha256:
        text += f' data-core-metadata="sha256={escape(wheel.metadata_sha256)}"'
    if yanked is not None:
        text += f' data-yanked="{escape(yanked)}"'
    return Markup(f'<a {text} data-upload-time="{published.upload_time}">{escape(wheel.filename)}</a>')


def wheel_facts(published: PublishedWheel) -> Markup:
    """Those that are not known are left out."""
    wheel, cost = published.wheel, published.wheel.cost
    tests = [f"{'passed' if one.passed else 'failed'} on {one.gpu}, driver {one.driver}" for one in published.gpu_tests]
    spent = f"{cost.cpu_seconds / 60:.1f} CPU-minutes, {format_size(cost.peak_memory)}"
    facts = {
        "Yanked": published.yanked,
        "Channel": wheel.channel.path,
        "Size": format_size(wheel.size),
        "sha256": wheel.sha256,
        "GPU targets": ", ".join([*wheel.gpu_code.cubins, *(f"{one} as PTX" for one in wheel.gpu_code.ptx)]),
        "CPU level": wheel.usage.cpu_level,
        "Source": ", ".join(f"{name} {value}" for name, value in wheel.source.items()),
        "Toolchain": ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in wheel.toolchain.items()),
        "Checks": ", ".join(wheel.checks),
        "GPU test": "; ".join(tests) or "not run",
        "Cost": spent if cost.cpu_seconds else None,
        "Notes": "; ".join(wheel.notes),
        "Published": str(wheel.time.date()),
    }
    return Markup("".join(f"<dt>{name}</dt><dd>{escape(value)}</dd>" for name, value in facts.items() if value))
