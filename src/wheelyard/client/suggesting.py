"""The wheel that would have avoided a failure, going only by what its log happens to say."""

from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelyard.client.catalog import Catalog, Offer
from wheelyard.client.choosing import Wish, misfits, newness
from wheelyard.client.needs import Needs
from wheelyard.diagnose.explaining import Explanation


@dataclass(frozen=True)
class Suggestion:
    package: str | None  # None: the log names none that the index has
    offer: Offer | None = None


def suggest(log: Explanation, catalog: Catalog) -> Suggestion:
    names = map(canonicalize_name, log.packages)
    package = next((known for name in names for known in catalog.projects if f"{name}-".startswith(f"{known}-")), None)
    if not package:
        return Suggestion(None)
    wish = Wish(Requirement(package), catalog.offers(catalog.projects[package]))

    def needs(offer: Offer) -> Needs:
        return Needs(log.python or offer.cell.python, log.arch or "x86_64", log.torch, log.cuda, (), None)

    fitting = [offer for offer in wish.offers if not misfits(offer, wish, needs(offer))]
    return Suggestion(package, max(fitting, key=newness, default=None))
