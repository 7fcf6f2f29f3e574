"""The commands that publish to a store, and look after it."""

import os
import re
from datetime import timedelta
from pathlib import Path

import click

from wheelyard.cli.config import CommandConfig, open_for_command, request_deployment
from wheelyard.cli.options import (
    Parsed,
    channel_options,
    config_options,
    json_option,
    sandbox_options,
    saved_plan_options,
    selector_options,
    single_writer_option,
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
    """Publish a folder of built wheels, and update the store's pages.

    DIR is the folder that `wheelyard build` wrote. The default is built. A wheel is refused if it was built from
    another source, recipe or list of GPUs than the matrix or the plan asks for. No package's code is run.
    """
    from wheelyard.cli.summaries import print_publication
    from wheelyard.jobs.jobs import build_jobs_in
    from wheelyard.plan.plan_file import jobs_named, read_plan
    from wheelyard.plan.planner import publishable_jobs, with_build_numbers_of
    from wheelyard.publish.built_folders import FolderPublisher
    from wheelyard.wheels.built import BuiltFolder

    built = BuiltFolder(folder)
    jobs = []
    wanted = None
    if plan_file:
        saved = read_plan(plan_file)
        jobs = [config.with_own_urls(job) for job in jobs_named(saved, job_ids, plan_file)]
        wanted = saved.find_wanted()
    has_only_vendors = jobs and not build_jobs_in(jobs)
    if not (built.is_build_output() or has_only_vendors):
        raise InputError(f"{folder} holds nothing that `wheelyard build` wrote; give the folder that was its --out")
    if not plan_file:
        jobs = publishable_jobs(config.matrix, built.names(), config.context())
        jobs = with_build_numbers_of(built.wheel_records(), jobs, config.log)
    with showing_progress() as report:
        publication = FolderPublisher(config.publisher, config.context(), report).publish(built, jobs)
    if wanted and (publication.wheels or publication.failures):
        config.publisher.pages.update(wanted=wanted)
    print_publication(publication, config, as_json)


@click.command()
@click.argument("paths", metavar="WHEEL...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--cuda",
    required=True,
    type=Parsed("cuda", parse_cuda),
    help="The CUDA version that the wheels were built for, such as 12.8.",
)
@click.option(
    "--torch",
    required=True,
    type=Parsed("torch", parse_torch),
    help="The torch version that the wheels were built for, such as 2.11.",
)
@click.option(
    "--no-import",
    is_flag=True,
    help="Skip the check that the wheels import, so that none of their code runs and no torch is downloaded.",
)
@click.option(
    "--build-number",
    type=click.IntRange(1, 9999),
    help="The build number to give the wheels. A higher number replaces a published wheel. "
    "Default: the present build of that version in the channel.",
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
    """Label, check and publish wheels that were built elsewhere.

    Each WHEEL is a wheel's file, or a folder of wheels. A wheel gets its channel's label and torch pin, and is refused
    if its own label, its CUDA libraries or its C++ ABI contradict --cuda and --torch.
    """
    from wheelyard.cli.summaries import print_publication
    from wheelyard.publish.adopting import adopt
    from wheelyard.supply.adopted import Adoption, torch_builds_of

    wheels = wheels_in(paths)
    context = config.context()
    channel = Channel(cuda, TorchRelease(torch))
    builds = torch_builds_of(channel, wheels, context)
    with showing_progress() as report:
        adoption = Adoption(
            builds, build_number, not no_import, config.rules_for, config.store.find_links(channel), context, report
        )
        publication = adopt(wheels, adoption, config.publisher)
    print_publication(publication, config, as_json)


@click.command()
@config_options
@json_option
def index(config: CommandConfig, as_json: bool) -> None:
    """Rebuild all of a store's pages from its records."""
    from wheelyard.publish.page_writer import PageWriter
    from wheelyard.store.record_log import RecordLog

    # The matrix's own store, and the workflows', is where a release would publish too. Any other may be mistyped.
    is_named = config.store_location or config.has_matrix
    is_ours = is_named and config.store_location == (os.environ.get("WHEELYARD_STORE") or None)
    if not (is_ours or Path(config.locations.store).is_dir()):
        config.require_something_published()
    log = RecordLog(config.store.records, trust_snapshots=False)
    written = PageWriter(log, config.store, config.stated_url).update(everything=True)
    lines = [f"Updated {counted(written, 'page')}." if written else "The pages are up to date."]
    if not (log.known_files() or log.record_keys()):
        lines.append(f"Nothing is published at {config.store.hosting.url}.")
    print_result(as_json, lines, pages_written=written)
    request_deployment(config.store)  # even with no change, as a command that made one may have been killed


@click.command()
@config_options
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    help="The port to listen on, or 0 for any free port. Default: 8000.",
)
def serve(config: CommandConfig, port: int) -> None:
    """Serve a store's site and indexes on 127.0.0.1.

    A private bucket is read with your own AWS credentials, so that pip and a browser can use it.
    """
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
    "--check-url",
    type=Parsed("url", parse_url),
    help="The URL of the registry's simple index, which may hold the same placeholders as URL. "
    "A wheel that the index has is skipped, and each upload is looked up there afterwards.",
)
@selector_options
@config_options
@json_option
def upload(url: str, check_url: str | None, selection: Selection, config: CommandConfig, as_json: bool) -> None:
    """Upload a store's wheels to a registry, as twine would.

    URL is the registry's upload address. Each channel needs an index of its own there, so URL may hold the placeholders
    {label} (such as cu130torch2.11), {channel} (cu130/torch2.11), {cuda} (cu130) and {torch} (torch2.11). The login
    comes from the variables TWINE_USERNAME and TWINE_PASSWORD.
    """
    from wheelyard.publish.registries import UNCHANGED, UPLOADED, Registry, wheels_by_channel

    config.require_something_published()
    wheels = wheels_by_channel(config.publisher, selection)
    with showing_progress() as report:
        uploads = list(Registry(f"{url}/", check_url).upload(wheels, config.store, config.context(), report))
    lines = [f"{upload.filename} to {upload.url}: {upload.result}" for upload in uploads]
    print_result(as_json, lines or ["No live wheel is selected."], uploads=list(map(vars, uploads)))
    if any(upload.result not in {UPLOADED, UNCHANGED} for upload in uploads):
        raise SystemExit(1)


@click.command()
@click.argument("source")
@click.argument("destination")
@click.option(
    "--url",
    type=Parsed("url", parse_url),
    help="Where users will reach the copy. Default: the destination's own address.",
)
@single_writer_option
@json_option
def copy(source: str, destination: str, url: str | None, single_writer: bool, as_json: bool) -> None:
    """Copy a store to another, to move it or to back it up.

    SOURCE and DESTINATION are each a folder, github://OWNER/REPO or s3://BUCKET/PREFIX. Every record is kept as it is,
    and every file is checked against its hash. Nothing is deleted. Run it again to go on, or to add what is new.
    """
    from wheelyard.publish.copying import StoreCopy
    from wheelyard.system.cache import Cache

    original, duplicate = open_for_command(source, False), open_for_command(destination, single_writer)
    if original.is_empty():
        raise InputError(f"nothing is published at {without_credentials(source)}; the source comes first")
    if original.hosting.url == duplicate.hosting.url:
        raise InputError("the source and the destination are the same store")
    with showing_progress() as report:
        result = StoreCopy(original, duplicate, Cache.from_environment(), report).run(url)
    counts = [counted(result.records, "record"), counted(result.wheels, "wheel"), counted(result.objects, "object")]
    lines = [*(f"note: {note}" for note in result.notes), *(f"FAILED  {problem}" for problem in result.problems)]
    print_result(as_json, [*lines, f"Copied {', '.join(counts)}."], **vars(result))
    if result.problems:
        raise SystemExit(1)


@click.command()
@channel_options
@click.option("--undo", is_flag=True, help="Reopen the selected channels, so that they are built for again.")
@config_options
@json_option
def retire(selection: Selection, undo: bool, config: CommandConfig, as_json: bool) -> None:
    """Stop building for old versions of torch or CUDA.

    Select the channels with --torch, --cuda or --environment. Planning then skips them, whatever the matrix says. Their
    pages and wheels stay, so that lock files go on working.
    """
    if not selection.choices:
        raise InputError("say which channels, with --torch, --cuda or --environment")
    config.require_something_published()
    changed = [channel.folder for channel in config.publisher.set_retired(selection, not undo)]
    verb = "reopened" if undo else "retired"
    lines = [f"{verb} {folder}" for folder in changed]
    print_result(as_json, lines or ["Nothing had to change."], **{verb: changed})


@click.command()
@config_options
@json_option
def restore(config: CommandConfig, as_json: bool) -> None:
    """Restore a store's lost and damaged records from their copies.

    The pages are then rebuilt. If a record has no copy, they are left as they are, and the exit status is 1.
    """
    from wheelyard.publish.page_writer import PageWriter
    from wheelyard.store.losses import find_losses, restore
    from wheelyard.store.record_log import RecordLog

    config.require_something_published()
    losses = find_losses(config.store)
    restored = [loss.key for loss in restore(losses, config.store)]
    lost = [loss for loss in losses if not loss.copy]
    if not lost:
        PageWriter(RecordLog(config.store.records, trust_snapshots=False), config.store).update(everything=True)
    lines = [f"restored {key}" for key in restored]
    lines += [f"FAILED  {loss.key}: {loss.problem}, and it has no copy" for loss in lost]
    print_result(as_json, lines or ["No record is lost."], restored=restored, lost=[loss.key for loss in lost])
    if lost:
        raise SystemExit(1)


@click.command()
@click.argument("wheels", metavar="[WHEEL]...", nargs=-1)
@selector_options
@click.option("--reason", help="Why the wheels are yanked, which installers show to users. Required without --undo.")
@click.option(
    "--undo",
    is_flag=True,
    help="Take back the yank, so that installers choose the wheels again. With selectors, only the latest yank.",
)
@config_options
@json_option
def yank(
    wheels: tuple[str, ...], selection: Selection, reason: str | None, undo: bool, config: CommandConfig, as_json: bool
) -> None:
    """Hide wheels from installers, except for an exact pin.

    Each WHEEL is the file name of a published wheel. Or select the wheels with both --package and --version, and any
    other selectors. A yanked wheel can still be downloaded, so lock files with its URL go on working.
    """
    from wheelyard.publish.publisher import yanked_for_another_reason

    if not wheels and not {"package", "version"} <= selection.choices.keys():
        raise InputError("say what to yank: wheels' file names, or both --package and --version")
    has_reason = reason is not None
    if undo == has_reason:
        raise InputError("give either --reason, which installers show, or --undo")
    selected = config.publisher.find([Path(wheel).name for wheel in wheels], selection)
    spared = [] if wheels else yanked_for_another_reason(selected, reason)
    selected = [published for published in selected if published not in spared]
    changed = [published.wheel for published in config.publisher.set_yanked(selected, reason)]
    verb = "unyanked" if undo else "yanked"
    lines = [f"{verb} {wheel.filename} in {wheel.channel.path}" for wheel in changed] or [f"Already {verb}."]
    lines += [
        f"note: {published.wheel.filename} stays yanked for {published.yanked!r}. To change that, give its file name"
        for published in spared
    ]
    if not undo and any(wheel.objects for wheel in changed):
        lines.append("note: the store's copies of their compiled objects are deleted, so a rebuild compiles them again")
    inventory = config.publisher.log.inventory_of(*(wheel.project for wheel in changed))
    live_cells = {wheel.cell for wheel in inventory.live_wheels}
    if unreplaced := next((wheel for wheel in reversed(changed) if wheel.cell not in live_cells), None):
        lines.append(
            f"note: nothing replaces {unreplaced.filename}, so pip still takes it, with a warning, for "
            f"=={unreplaced.cell.version}. `wheelyard release --rebuild` publishes another"
        )
    sharing = [] if undo else config.publisher.wheels_sharing_objects(changed)
    if sharing:
        lines.append(
            f"note: {counted(len(sharing), 'live wheel')}, such as {sharing[0].filename}, hold some of the same "
            "compiled objects. If the fault is in those, yank these too"
        )
    files = [{"filename": wheel.filename, "channel": wheel.channel.path} for wheel in changed]
    print_result(as_json, lines, **{"restored" if undo else "yanked": files})
    request_deployment(config.store)  # even with no change, as this may be the second try of a yank that was killed


def _parse_days(text: str) -> timedelta:
    if not re.fullmatch(r"\d{1,5}(\.\d*)?", text):
        raise ValueError(f"{text!r} is not a number of days")
    return timedelta(days=float(text))


@click.command()
@click.option("--delete", is_flag=True, help="Delete the files. Without this, they are only listed.")
@click.option(
    "--yanked-days",
    type=Parsed("days", _parse_days),
    default="90",
    help="Prune a wheel once it has been yanked for this many days. Default: 90.",
)
@click.option(
    "--orphan-days",
    type=Parsed("days", _parse_days),
    default="7",
    help="Prune a file that no record names, an unused compiled object or an unfinished upload once it is this many "
    "days old. Default: 7.",
)
@config_options
@json_option
def prune(delete: bool, yanked_days: timedelta, orphan_days: timedelta, config: CommandConfig, as_json: bool) -> None:
    """List or delete the files that a store no longer needs.

    These are wheels that were yanked long ago, files that no record names, compiled objects that no wheel uses, and
    unfinished uploads. A live wheel is never deleted. This is safe beside a running publish.
    """
    from wheelyard.publish import pruning

    config.require_something_published()
    files, kept = pruning.find_prunable(pruning.Ages(yanked_days, orphan_days), config.publisher)
    if delete:
        files, still_linked = pruning.prune(files, config.publisher)
        kept += still_linked
    verb = "deleted" if delete else "would delete"
    lines = [f"{verb} {file.key}: {file.why}" for file in files]
    lines += [f"kept {why}" for why in kept]
    lines.append(f"{verb.capitalize()} {counted(len(files), 'file')}, {format_size(sum(file.size for file in files))}.")
    if files and not delete:
        lines.append("Run it again with --delete to do so.")
    listed = [{"key": file.key, "size": file.size, "why": file.why} for file in files]
    print_result(as_json, lines, deleted=delete, files=listed, kept=kept)


@click.command()
@click.option("--deep", is_flag=True, help="Also read every stored file and object, and check its hash.")
@click.option(
    "--url",
    type=Parsed("url", parse_url),
    help="Check how the site at this URL is served to installers, and not the store itself.",
)
@config_options
@json_option
def audit(deep: bool, url: str | None, config: CommandConfig, as_json: bool) -> None:
    """Check that a store's records, files and pages agree.

    Each finding comes with its fix. The exit status is 1 if there is a problem.
    """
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
