"""The Jinja templates in index_site/, and the HTML that is written once for each wheel."""

from functools import cache
from html import escape

import jinja2
from markupsafe import Markup

from wheelyard.model.gpus import GpuCode
from wheelyard.model.platforms import known_platforms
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
    environment.globals.update(wheel_link=wheel_link, wheel_row=wheel_row, wheel_facts=wheel_facts)
    return environment


def render(template: str, **values: object) -> bytes:
    return _environment().get_template(template).render(**values).encode(errors="replace")


# These three are not Jinja macros, which would take a third of the time of `wheelyard index`.
def wheel_link(published: PublishedWheel, root: str) -> Markup:
    """Returns the link to a wheel, with every attribute that an installer reads."""
    wheel = published.wheel
    attributes = f'href="{escape(published.url(root))}#sha256={wheel.sha256}"'
    if wheel.requires_python:
        attributes += f' data-requires-python="{escape(wheel.requires_python)}"'
    # No data-dist-info-metadata: with it, pip 22.3 to 23.1 refuse a wheel whose name has an underscore or a capital.
    if wheel.metadata_sha256:
        attributes += f' data-core-metadata="sha256={escape(wheel.metadata_sha256)}"'
    if (reason := published.yanked) is not None:
        attributes += f' data-yanked="{escape(reason)}"'
    return Markup(f'<a {attributes} data-upload-time="{published.upload_time}">{escape(wheel.filename)}</a>')


def wheel_row(published: PublishedWheel, root: str) -> Markup:
    """Returns a wheel's row on its channel's page."""
    wheel = published.wheel
    yank = "" if published.is_live else f' <span class="chip yanked">yanked</span> {escape(published.yanked or "")}'
    # uv reads every link of this page, and some releases stop at any other form of fragment.
    details = escape(f"{root}packages/{wheel.project}/{wheel.channel.name}.html#sha256={wheel.sha256}")
    return Markup(
        f"<tr><td>{wheel_link(published, root)}{yank}<code>{wheel.sha256}</code></td>"
        f'<td>{format_size(wheel.size)}<a href="{details}">Details</a></td></tr>'
    )


def wheel_facts(published: PublishedWheel) -> Markup:
    """Returns what is known of a wheel, as the items of a description list."""
    wheel = published.wheel
    cost = wheel.cost
    tests = [
        f"{'passed' if test.passed else 'failed'} on {test.gpu}, driver {test.driver}" for test in published.gpu_tests
    ]
    spent = f"{cost.cpu_seconds / 60:.1f} CPU-minutes, {format_size(cost.peak_memory)}"
    facts = {
        "Yanked": published.yanked,
        "Channel": wheel.channel.path,
        "Size": format_size(wheel.size),
        "sha256": wheel.sha256,
        "GPU targets": "; ".join(
            [*map(_with_names, wheel.gpu_code.cubins), *(f"{gpu} as PTX" for gpu in wheel.gpu_code.ptx)]
        ),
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


@cache
def _with_names(target: str) -> str:
    """Returns a GPU target with a card of each kind that it runs on."""
    code = GpuCode((target,))
    cards = [names[0] for capability, names in known_platforms().gpu_names.items() if code.runs_on(capability)]
    return f"{target} ({', '.join(cards)})" if cards else target
