"""The commands that publish to a store, and look after it."""

import os
import re
from datetime import timedelta
from pathlib import Path

import click

from wheelyard.cli.config import CommandConfig
from wheelyard.cli.options import (
    Parsed,
    channel_options,
    config_options,
    json_option,
    sandbox_options,
    saved_plan_options,
    selector_options,
    wheels_in,
)
from wheelyard.cli.output import print_findings, print_result, showing_progress
from wheelyard.model.axes import Selection, parse_cuda, parse_torch
from wheelyard.model.channels import Channel, TorchRelease
from wheelyard.model.errors import InputError
from wheelyard.model.text import counted, format_size
from wheelyard.model.urls import parse_url, without_credentials


@click.command()
@click.argument("folder", metavar="[DIR]", default="built", type=click.Path(file_okay=False, path_type=Path))
@config_options
@saved_plan_options
@json_option
def publish(
    folder: Path, config: CommandConfig, plan_file: Path | None, job_ids: tuple[str, ...], as_json: bool
) -> None:
    """Upload what `build` left in a folder (default: built), and update the pages."""
    from wheelyard.cli.summaries import print_publication
    from wheelyard.jobs.jobs import build_jobs_in
    from wheelyard.plan.plan_file import jobs_named, read_plan
    from wheelyard.plan.planner import publishable_jobs, with_build_numbers_of
    from wheelyard.publish.built_folders import FolderPublisher
    from wheelyard.wheels.built import BuiltFolder

    built = BuiltFolder(folder)
    jobs = list(map(config.with_own_urls, jobs_named(read_plan(plan_file), job_ids, plan_file))) if plan_file else []
    has_only_vendors = jobs and not build_jobs_in(jobs)
    if not (built.is_build_output() or has_only_vendors):
        raise InputError(f"{folder} holds nothing that `wheelyard build` wrote; give the folder that was its --out")
    if not plan_file:
        jobs = publishable_jobs(config.matrix, built.names(), config.context())
        jobs = with_build_numbers_of(built.wheel_records(), jobs, config.log)
    with showing_progress() as report:
        publication = FolderPublisher(config.publisher, config.context(), report).publish(built, jobs)
    print_publication(publication, config.url_for_users, as_json)


@click.command()
@click.argument("paths", metavar="WHEEL...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--cuda", required=True, type=Parsed("cuda", parse_cuda), help="The CUDA that they were built for.")
@click.option("--torch", required=True, type=Parsed("torch", parse_torch), help="The torch that they were built for.")
@click.option("--no-import", is_flag=True, help="Run none of their code; needs no torch.")
@click.option(
    "--build-number",
    type=click.IntRange(1, 9999),
    help="Raise it to replace a published wheel. Default: the channel's present build.",
)
@config_options
@sandbox_options
@json_option
def adopt(
    paths: tuple[Path, ...],
    cuda: str,
    torch: str,
    no_import: bool,
    build_number: int | None,
    config: CommandConfig,
    as_json: bool,
) -> None:
    """Label, check and publish wheels that were built elsewhere. A folder stands for the wheels in it."""
    from wheelyard.cli.summaries import print_publication
    from wheelyard.publish.adopting import adopt
    from wheelyard.supply.adopted import Adoption, torch_builds_of

    wheels, context, channel = wheels_in(paths), config.context(), Channel(cuda, TorchRelease(torch))
    builds = torch_builds_of(channel, wheels, context)
    with showing_progress() as report:
        adoption = Adoption(
            builds, build_number, not no_import, config.rules_for, config.store.find_links(channel), context, report
        )
        publication = adopt(wheels, adoption, config.publisher)
    print_publication(publication, config.url_for_users, as_json)


@click.command()
@config_options
@json_option
def index(config: CommandConfig, as_json: bool) -> None:
    """Rebuild every page from the records."""
    from wheelyard.publish.page_writer import PageWriter
    from wheelyard.store.record_log import RecordLog

    # The matrix's own store, and the workflows', is where a release would publish too. Any other may be mistyped.
    is_ours = config.store_location == os.environ.get("WHEELYARD_STORE") and (
        config.store_location or config.has_matrix
    )
    if not (is_ours or Path(config.locations.store).is_dir()):
        config.require_something_published()
    log = RecordLog(config.store.records, trust_snapshots=False)
    written = PageWriter(log, config.store).update(everything=True)
    lines = [f"The pages are up to date; {counted(written, 'page')} changed."]
    if not (log.known_files() or log.record_keys()):
        lines.append(f"Nothing is published at {config.store.hosting.url}.")
    print_result(as_json, lines, pages_written=written)


@click.command()
@config_options
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="Default: 8000. 0 picks a free one.")
def serve(config: CommandConfig, port: int) -> None:
    """Serve a store on loopback. A private bucket is read with your own AWS credentials."""
    from wheelyard.store.serving import StoreServer

    store, location = config.store, config.locations.store
    if not (Path(location).is_dir() or store.site.read("catalog.json")):
        raise InputError(f"there is no store at {location}; publish something first, or give --store")
    with StoreServer(store, port) as server:
        click.echo(f"Serving {location} at {server.url}/")
        server.serve_forever()


@click.command()
@click.argument("url", type=Parsed("url", parse_url))
@click.option(
    "--check-url", type=Parsed("url", parse_url), help="The registry's simple index, to leave out what it has."
)
@selector_options
@config_options
@json_option
def upload(url: str, check_url: str | None, selection: Selection, config: CommandConfig, as_json: bool) -> None:
    """Upload the store's wheels to a registry, as twine would. URL may hold {channel}, {cuda}, {torch} and {label}."""
    from wheelyard.publish.registries import UNCHANGED, UPLOADED, Registry, wheels_by_channel

    config.require_something_published()
    wheels = wheels_by_channel(config.publisher, selection)
    with showing_progress() as report:
        uploads = list(Registry(f"{url}/", check_url).upload(wheels, config.store, config.context(), report))
    lines = [f"{one.filename} to {one.url}: {one.result}" for one in uploads] or ["No live wheel is selected."]
    print_result(as_json, lines, uploads=list(map(vars, uploads)))
    if any(one.result not in {UPLOADED, UNCHANGED} for one in uploads):
        raise SystemExit(1)


@click.command()
@channel_options
@click.option("--undo", is_flag=True, help="Open the channels again.")
@config_options
@json_option
def retire(selection: Selection, undo: bool, config: CommandConfig, as_json: bool) -> None:
    """Stop building for old channels. Their pages and wheels stay, so that lock files go on working."""
    if not selection.choices:
        raise InputError("say which channels, with --torch, --cuda or --environment")
    config.require_something_published()
    changed = [channel.folder for channel in config.publisher.set_retired(selection, not undo)]
    verb = "reopened" if undo else "retired"
    print_result(as_json, [f"{verb} {one}" for one in changed] or ["Nothing had to change."], **{verb: changed})


@click.command()
@config_options
@json_option
def restore(config: CommandConfig, as_json: bool) -> None:
    """Put lost and damaged records back from their copies, and rebuild the pages."""
    from wheelyard.publish.page_writer import PageWriter
    from wheelyard.store.losses import find_losses, restore
    from wheelyard.store.record_log import RecordLog

    config.require_something_published()
    losses = find_losses(config.store)
    restored = [loss.key for loss in restore(losses, config.store)]
    left = [loss for loss in losses if not loss.copy]
    if not left:
        PageWriter(RecordLog(config.store.records, trust_snapshots=False), config.store).update(everything=True)
    lines = [
        *(f"restored {key}" for key in restored),
        *(f"FAILED  {one.key}: {one.problem}, and it has no copy" for one in left),
    ]
    print_result(as_json, lines or ["No record is lost."], restored=restored, lost=[loss.key for loss in left])
    if left:
        raise SystemExit(1)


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
@config_options
@json_option
def yank(
    wheels: tuple[str, ...], selection: Selection, reason: str | None, undo: bool, config: CommandConfig, as_json: bool
) -> None:
    """Hide wheels from all but an exact pin. Give their file names, or --package and --version."""

    if not wheels and not {"package", "version"} <= selection.choices.keys():
        raise InputError("say what to yank: wheels' file names, or both --package and --version")
    if undo == (reason is not None):
        raise InputError("give either --reason, which installers show, or --undo")
    found = config.publisher.find([Path(wheel).name for wheel in wheels], selection)
    changed = [published.wheel for published in config.publisher.set_yanked(found, reason)]
    verb = "restored" if undo else "yanked"
    lines = [f"{verb} {wheel.filename} in {wheel.channel.path}" for wheel in changed] or [f"Already {verb}."]
    live = {
        wheel.cell for wheel in config.publisher.log.inventory_of(*(wheel.project for wheel in changed)).live_wheels
    }
    if alone := [wheel for wheel in changed if wheel.cell not in live]:
        lines.append(
            f"note: nothing replaces {alone[0].filename}, so pip still takes it, with a warning, for "
            f"=={alone[0].cell.version}. `wheelyard release --rebuild` publishes another"
        )
    if not undo and (others := config.publisher.wheels_sharing_objects(changed)):
        lines.append(
            f"note: {counted(len(others), 'live wheel')}, such as {others[0].filename}, hold some of the same compiled "
            "objects. If the fault is in those, yank these too"
        )
    print_result(as_json, lines, **{verb: [{"filename": one.filename, "channel": one.channel.path} for one in changed]})


@click.command()
@click.option("--delete", is_flag=True, help="Really delete. Without it, only report.")
@click.option("--yanked-days", type=_DAYS, default="90", help="Wheels yanked this long ago. Default: 90.")
@click.option("--orphan-days", type=_DAYS, default="7", help="Orphans and unfinished uploads this old. Default: 7.")
@config_options
@json_option
def prune(delete: bool, yanked_days: timedelta, orphan_days: timedelta, config: CommandConfig, as_json: bool) -> None:
    """Find long-yanked wheels, orphaned files and objects, and unfinished uploads. Never a live wheel."""
    from wheelyard.publish import pruning

    config.require_something_published()
    found, kept = pruning.find_prunable(pruning.Ages(yanked_days, orphan_days), config.publisher)
    if delete:
        found = pruning.prune(found, config.publisher)
    verb = "deleted" if delete else "would delete"
    lines = [*(f"{verb} {one.key}: {one.why}" for one in found), *(f"kept {why}" for why in kept)]
    lines.append(f"{verb.capitalize()} {counted(len(found), 'file')}, {format_size(sum(one.size for one in found))}.")
    if found and not delete:
        lines.append("Run it again with --delete to do so.")
    files = [{"key": one.key, "size": one.size, "why": one.why} for one in found]
    print_result(as_json, lines, deleted=delete, files=files, kept=kept)


@click.command()
@click.option("--deep", is_flag=True, help="Also read every file, and compare its hash.")
@click.option("--url", type=Parsed("url", parse_url), help="Check the public site at this URL instead.")
@config_options
@json_option
def audit(deep: bool, url: str | None, config: CommandConfig, as_json: bool) -> None:
    """Compare the records, files and pages, or check how the site is hosted."""
    from wheelyard.publish.audit import StoreAudit
    from wheelyard.publish.site_audit import audit_site

    if url and deep:
        raise InputError("--deep reads the store, and --url the site; run them one after the other")
    has_store = not url or config.store_location or config.locations.url == url
    if has_store:
        config.require_something_published()
    if url:
        findings = audit_site(without_credentials(url), config.store if has_store else None)
    else:
        findings = StoreAudit(config.store, deep).findings()
    print_findings(as_json, findings)


COMMANDS = (publish, adopt, index, serve, upload, yank, retire, prune, audit, restore)
