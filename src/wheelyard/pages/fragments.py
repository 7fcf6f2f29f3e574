"""The HTML that is written once for each wheel. As Jinja macros, these took a third of the time of `index`."""

from html import escape

from markupsafe import Markup

from wheelyard.model.sizes import format_size
from wheelyard.store.listings import Listing


def wheel_link(listing: Listing, root: str) -> Markup:
    """With all that an installer reads from it."""
    wheel = listing.wheel
    metadata = wheel.metadata_sha256 and f"sha256={wheel.metadata_sha256}"
    attributes = {
        "href": f"{listing.url(root)}#sha256={wheel.sha256}",
        "data-requires-python": wheel.requires_python or None,
        "data-core-metadata": metadata,
        "data-dist-info-metadata": metadata,
        "data-yanked": listing.yanked,
        "data-upload-time": listing.upload_time,
    }
    text = "".join([f' {name}="{escape(value)}"' for name, value in attributes.items() if value is not None])
    return Markup(f"<a{text}>{escape(wheel.filename)}</a>")


def wheel_facts(listing: Listing) -> Markup:
    """Those that are not known are left out."""
    wheel, cost = listing.wheel, listing.wheel.cost
    tests = [f"{'passed' if one.passed else 'failed'} on {one.gpu}, driver {one.driver}" for one in listing.gpu_tests]
    spent = f"{cost.cpu_seconds / 60:.1f} CPU-minutes, {format_size(cost.peak_memory)}"
    facts = {
        "Yanked": listing.yanked,
        "Channel": wheel.channel.path,
        "Size": format_size(wheel.size),
        "sha256": wheel.sha256,
        "GPU targets": ", ".join([*wheel.gpu_code.cubins, *(f"{one} as PTX" for one in wheel.gpu_code.ptx)]),
        "Source": ", ".join(f"{name} {value}" for name, value in wheel.source.items()),
        "Toolchain": ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in wheel.toolchain.items()),
        "Checks": ", ".join(wheel.checks),
        "GPU test": "; ".join(tests) or "not run",
        "Cost": spent if cost.cpu_seconds else None,
        "Notes": "; ".join(wheel.notes),
        "Published": str(wheel.time.date()),
    }
    return Markup("".join(f"<dt>{name}</dt><dd>{escape(value)}</dd>" for name, value in facts.items() if value))
