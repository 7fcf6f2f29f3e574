"""Picks the wheel for a target, or says which fact is in the way and what comes nearest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelyard.client.catalog import Catalog, Offer
from wheelyard.client.targets import NoFitError, Target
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
        raise NoFitError(f"every wheel of {name} on the index is yanked")
    return Wish(requirement, offers)


def choose(wishes: Sequence[Wish], target: Target) -> list[Offer]:
    """All from one channel: the target's, or where it leaves that open, the newest that serves every wish."""
    fitting = [[offer for offer in wish.offers if not misfits(offer, wish, target)] for wish in wishes]
    for wish, offers in zip(wishes, fitting, strict=True):
        if not offers:
            raise NoFitError(_why_not(wish, target))
    shared = set.intersection(*({offer.cell.channel for offer in offers} for offers in fitting))
    if not shared:
        raise NoFitError(
            "no one torch has wheels of all those packages; install them one at a time to see which each has"
        )
    channel = max(shared, key=lambda one: _channel_rank(one, target))
    return [max((one for one in offers if one.cell.channel == channel), key=_newness) for offers in fitting]


def misfits(offer: Offer, wish: Wish, target: Target) -> dict[str, tuple[str, str]]:
    """For each fact that is in the way, what the target has and what the wheel is for."""
    cell, tags = offer.cell, tags_of(offer.filename)
    toolkit = known_platforms().toolkit(cell.cuda)
    unserved = [one for one in target.capabilities if not (toolkit.runs_on(one) and offer.gpu_code.runs_on(one))]
    facts = {
        "version": (wish.requirement.specifier.contains(offer.version, True), wish.requirement.specifier, cell.version),
        "torch": (target.torch in {None, cell.torch}, target.torch, cell.torch),
        "CUDA": (target.cuda in {None, cell.cuda}, target.cuda, cell.cuda),
        "Python": (tags_serve(tags, target.python, cell.arch), target.python, cell.python),
        "CPU": (target.arch == cell.arch, target.arch, cell.arch),
        "GPU": (not unserved, ", ".join(unserved), ", ".join(offer.gpu_code.cubins) or f"those of CUDA {cell.cuda}"),
        "driver": (not target.driver or toolkit.runs_with(target.driver), target.driver, f"{toolkit.driver} or later"),
    }
    return {name: (str(has), wants) for name, (fits, has, wants) in facts.items() if not fits}


def _why_not(wish: Wish, target: Target) -> str:
    def distance(offer: Offer) -> tuple[Any, ...]:
        gap = abs(as_version(offer.cell.torch).minor - as_version(target.torch).minor) if target.torch else 0
        return sum(_HARDNESS[name] for name in misfits(offer, wish, target)), gap

    offer = min(sorted(wish.offers, key=_newness, reverse=True), key=distance)
    cell, gaps = offer.cell, misfits(offer, wish, target)
    in_the_way = " and ".join(f"{name} {has}" for name, (has, _) in gaps.items())
    needs = " and ".join(f"{name} {wants}" for name, (_, wants) in gaps.items())
    return (
        f"no wheel of {cell.package} fits {in_the_way}, so nothing was changed. The nearest needs {needs}: "
        f"{cell.package} {cell.version} for torch {cell.torch}, CUDA {cell.cuda}, Python {cell.python}, {cell.arch}"
    )


def _newness(offer: Offer) -> tuple[Any, ...]:
    return as_version(offer.cell.version), offer.build_number, as_version(offer.cell.torch)


def _channel_rank(channel: Channel, target: Target) -> tuple[Any, ...]:
    on_pypi = known_platforms().build(channel.torch, channel.cuda, target.arch).on_pypi
    return as_version(channel.torch), on_pypi, as_version(channel.cuda)


def best_guess(wish: Wish, torch: str | None, cuda: str | None, python: str | None) -> Offer | None:
    """For `explain`, which knows only what a log happens to say."""
    target = Target(python or "", "x86_64", torch, cuda, (), None)
    fitting = [one for one in wish.offers if not misfits(one, wish, replace(target, python=python or one.cell.python))]
    return max(fitting, key=_newness, default=None)
