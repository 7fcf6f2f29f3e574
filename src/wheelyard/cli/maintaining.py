"""The commands that look after what is published."""

import re
from datetime import timedelta
from pathlib import Path

import click

from wheelyard.cli.options import Parsed, json_option, selector_options, yard_options
from wheelyard.cli.text import print_findings, print_result
from wheelyard.cli.yard import Yard
from wheelyard.model.choices import Selection
from wheelyard.model.errors import InputError
from wheelyard.model.sizes import format_size
from wheelyard.model.sources import parse_url, without_credentials
from wheelyard.model.words import counted


def _parse_days(text: str) -> timedelta:
    if not re.fullmatch(r"\d{1,5}(\.\d*)?", text):
        raise ValueError(f"{text!r} is not a number of days")
    return timedelta(float(text))


_DAYS = Parsed("days", _parse_days)


@click.command()
@click.argument("wheels", metavar="[WHEEL]...", nargs=-1)
@selector_options
@click.option("--reason", help="What installers show.")
@click.option("--undo", is_flag=True, help="Take the yank back.")
@yard_options
@json_option
def yank(
    wheels: tuple[str, ...], selection: Selection, reason: str | None, undo: bool, yard: Yard, as_json: bool
) -> None:
    """Hide wheels from all but an exact pin. Give their file names, or --package and --version."""
    from wheelyard.publish.statuses import find_listings, set_yanked, without_replacement

    if not wheels and not {"package", "version"} <= selection.choices.keys():
        raise InputError("say what to yank: wheels' file names, or both --package and --version")
    if undo == (reason is not None):
        raise InputError("give either --reason, which installers show, or --undo")
    listings = find_listings([Path(wheel).name for wheel in wheels], selection, yard.ledger)
    changed = [listing.wheel for listing in set_yanked(listings, reason, yard.ledger)]
    verb = "restored" if undo else "yanked"
    lines = [f"{verb} {wheel.filename} in {wheel.channel.path}" for wheel in changed] or [f"Already {verb}."]
    if not undo and (alone := without_replacement(changed, yard.ledger)):
        lines.append(
            f"note: nothing replaces {alone[0].filename}, so pip still takes it, with a warning, for "
            f"=={alone[0].cell.version}. Raise build_number to publish another"
        )
    print_result(as_json, lines, **{verb: [{"filename": one.filename, "channel": one.channel.path} for one in changed]})


@click.command()
@click.option("--delete", is_flag=True, help="Really delete. Without it, only report.")
@click.option("--yanked-days", type=_DAYS, default="90", help="Wheels yanked this long ago. Default: 90.")
@click.option("--orphan-days", type=_DAYS, default="7", help="Orphans and unfinished uploads this old. Default: 7.")
@yard_options
@json_option
def prune(delete: bool, yanked_days: timedelta, orphan_days: timedelta, yard: Yard, as_json: bool) -> None:
    """Find long-yanked wheels, orphaned files and unfinished uploads. Never a live wheel."""
    from wheelyard.publish import pruning

    ledger = yard.existing_ledger()
    found, kept = pruning.find_prunable(pruning.Ages(yanked_days, orphan_days), ledger)
    if delete:
        found = pruning.prune(found, ledger)
    verb = "deleted" if delete else "would delete"
    lines = [*(f"{verb} {one.key}: {one.why}" for one in found), *(f"kept {why}" for why in kept)]
    lines.append(f"{verb.capitalize()} {counted(len(found), 'file')}, {format_size(sum(one.size for one in found))}.")
    lines += ["Run it again with --delete to do so."] * bool(found and not delete)
    files = [{"key": one.key, "size": one.size, "why": one.why} for one in found]
    print_result(as_json, lines, deleted=delete, files=files, kept=kept)


@click.command()
@click.option("--deep", is_flag=True, help="Also read every file, and compare its hash.")
@click.option("--url", type=Parsed("url", parse_url), help="Check the public site at this URL instead.")
@yard_options
@json_option
def audit(deep: bool, url: str | None, yard: Yard, as_json: bool) -> None:
    """Compare the records, files and pages, or check how the site is hosted."""
    from wheelyard.publish.audit import audit_store
    from wheelyard.publish.site_audit import audit_site

    if url and deep:
        raise InputError("--deep reads the store, and --url the site; run them one after the other")
    if url:
        is_its_site = yard.store_place or yard.places.url == url
        findings = audit_site(without_credentials(url), yard.existing_ledger().store if is_its_site else None)
    else:
        findings = audit_store(yard.existing_ledger().store, deep)
    print_findings(as_json, findings)


COMMANDS = (yank, prune, audit)
