"""Picks the wheel that meets an environment's needs, or says which fact is in the way and what comes nearest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelyard.client.catalog import Catalog, Offer
from wheelyard.client.needs import Needs, NoFitError
from wheelyard.model.axes import as_version
from wheelyard.model.cells import Channel
from wheelyard.model.errors import InputError
from wheelyard.model.wheel_names import tags_of, tags_serve
from wheelyard.model.words import nearest
from wheelyard.platforms.table import known_platforms

# The easiest for a user to change comes first.
_HARDNESS = {"version": 1, "CUDA": 2, "torch": 3, "Python": 4, "driver": 6, "GPU": 12, "CPU": 24}


@dataclass(frozen=True)
class Wish:
    requirement: Requirement
    offers: Sequence[Offer]


def wish_for(text: str, catalog: Catalog) -> Wish:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise InputError(f"{text!r} is not a package; write it like flash-attn or flash-attn==2.8.3") from None
    name = canonicalize_name(requirement.name)
    if name not in catalog.projects:
        raise InputError(f"the index has no {name}{nearest(name, catalog.projects)}")
    if not (offers := catalog.offers(catalog.projects[name])):
        raise NoFitError(f"the index has no wheel of {name} left")
    return Wish(requirement, [replace(offer, extras=frozenset(requirement.extras)) for offer in offers])


def choose(wishes: Sequence[Wish], needs: Needs) -> list[Offer]:
    """All from one channel: the one that is needed, or where that is open, the newest that serves every wish."""
    fitting = [[offer for offer in wish.offers if not misfits(offer, wish, needs)] for wish in wishes]
    for wish, offers in zip(wishes, fitting, strict=True):
        if not offers:
            raise NoFitError(_why_not(wish, needs))
    shared = set.intersection(*({offer.cell.channel for offer in offers} for offers in fitting))
    if not shared:
        raise NoFitError(
            "no one torch has wheels of all those packages; install them one at a time to see which each has"
        )
    channel = max(shared, key=lambda one: _channel_rank(one, needs))
    return [max((one for one in offers if one.cell.channel == channel), key=newness) for offers in fitting]


def misfits(offer: Offer, wish: Wish, needs: Needs) -> dict[str, tuple[str, str]]:
    """For each fact that is in the way, what the environment has and what the wheel is for."""
    cell, tags = offer.cell, tags_of(offer.filename)
    toolkit = known_platforms().toolkit(cell.cuda)
    unserved = [one for one in needs.capabilities if not (toolkit.runs_on(one) and offer.gpu_code.runs_on(one))]
    facts: dict[str, tuple[bool, object, str]] = {
        "version": (wish.requirement.specifier.contains(offer.version, True), wish.requirement.specifier, cell.version),
        "torch": (needs.torch in {None, cell.torch}, needs.torch, cell.torch),
        "CUDA": (needs.cuda in {None, cell.cuda}, needs.cuda, cell.cuda),
        "Python": (tags_serve(tags, needs.python, cell.arch), needs.python, cell.python),
        "CPU": (needs.arch == cell.arch, needs.arch, cell.arch),
        "GPU": (not unserved, ", ".join(unserved), ", ".join(offer.gpu_code.cubins) or f"those of CUDA {cell.cuda}"),
        "driver": (not needs.driver or toolkit.runs_with(needs.driver), needs.driver, f"{toolkit.driver} or later"),
    }
    facts["yank"] = (offer.yanked is None, offer.yanked, "")
    return {name: (str(has), wants) for name, (fits, has, wants) in facts.items() if not fits}


def _why_not(wish: Wish, needs: Needs) -> str:
    def distance(offer: Offer) -> tuple[Any, ...]:
        gap = abs(as_version(offer.cell.torch).minor - as_version(needs.torch).minor) if needs.torch else 0
        return sum(_HARDNESS[name] for name in misfits(offer, wish, needs)), gap

    newest_first = sorted(wish.offers, key=newness, reverse=True)
    live = [offer for offer in newest_first if offer.yanked is None]
    for offer in newest_first:
        if misfits(offer, wish, needs).keys() == {"yank"} or not live:
            return f"{offer.filename} is yanked ({offer.yanked}), and no other wheel fits, so nothing was changed"
    offer = min(live, key=distance)
    cell, gaps = offer.cell, misfits(offer, wish, needs)
    in_the_way = " and ".join(f"{name} {has}" for name, (has, _) in gaps.items())
    wanted = " and ".join(f"{name} {wants}" for name, (_, wants) in gaps.items())
    how = f". --dry-run --torch {cell.torch} --cuda {cell.cuda} gives the commands for a new environment"
    return (
        f"no wheel of {cell.package} fits {in_the_way}, so nothing was changed. The nearest needs {wanted}: "
        f"{cell.package} {cell.version} for torch {cell.torch}, CUDA {cell.cuda}, Python {cell.python}, {cell.arch}"
    ) + how * (gaps.keys() <= {"torch", "CUDA"})


def newness(offer: Offer) -> tuple[Any, ...]:
    return as_version(offer.cell.version), offer.build_number, as_version(offer.cell.torch)


def _channel_rank(channel: Channel, needs: Needs) -> tuple[Any, ...]:
    on_pypi = known_platforms().build(channel.torch, channel.cuda, needs.arch).on_pypi
    return as_version(channel.torch), on_pypi, as_version(channel.cuda)
