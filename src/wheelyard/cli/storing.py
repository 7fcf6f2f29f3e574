"""The commands that start from the store."""

from pathlib import Path

import click

from wheelyard.cli.options import Parsed, json_option, saved_plan_options, wheels_in, yard_options
from wheelyard.cli.progress import showing_progress
from wheelyard.cli.text import print_result
from wheelyard.cli.yard import Yard
from wheelyard.model.axes import parse_cuda, parse_torch
from wheelyard.model.cells import Channel
from wheelyard.model.errors import InputError
from wheelyard.model.words import counted


@click.command()
@click.argument(
    "folder", metavar="[DIR]", default="built", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@yard_options
@saved_plan_options
@json_option
def publish(folder: Path, yard: Yard, plan_file: Path | None, job_ids: tuple[str, ...], as_json: bool) -> None:
    """Upload what `build` left in a folder (default: built), and update the pages."""
    from wheelyard.cli.summaries import print_publication
    from wheelyard.plan.documents import read_plan
    from wheelyard.plan.narrowing import publishable_jobs
    from wheelyard.publish.folders import publish_folder
    from wheelyard.wheels.built import BuiltFolder

    built = BuiltFolder(folder)
    if not built.is_one():
        raise InputError(f"{folder} holds nothing that `wheelyard build` wrote; give the folder that was its --out")
    if plan_file:
        jobs = read_plan(plan_file, job_ids).jobs
    else:
        jobs = publishable_jobs(yard.matrix, [path.name for path in folder.iterdir()], yard.context())
    with showing_progress() as report:
        publication = publish_folder(built, jobs, yard.ledger, yard.context(), report)
    print_publication(publication, yard.store_url, as_json)


@click.command()
@click.argument("places", metavar="WHEEL...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--cuda", required=True, type=Parsed("cuda", parse_cuda), help="The CUDA that they were built for.")
@click.option("--torch", required=True, type=Parsed("torch", parse_torch), help="The torch that they were built for.")
@click.option("--no-import", is_flag=True, help="Run none of their code; needs no torch.")
@click.option("--build-number", type=click.IntRange(1, 9999), default=1, help="Raise it to replace a published wheel.")
@yard_options
@json_option
def adopt(
    places: tuple[Path, ...], cuda: str, torch: str, no_import: bool, build_number: int, yard: Yard, as_json: bool
) -> None:
    """Label, check and publish wheels that were built elsewhere. A folder stands for the wheels in it."""
    from wheelyard.cli.summaries import print_publication
    from wheelyard.release.adopting import Adoption, torch_builds_of

    wheels, context = wheels_in(places), yard.context()
    builds = torch_builds_of(Channel(cuda, torch), wheels, context)
    with showing_progress() as report:
        adoption = Adoption(builds, build_number, not no_import, yard.rules_for, yard.ledger, context, report)
        publication = adoption.adopt(wheels)
    print_publication(publication, yard.store_url, as_json)


@click.command()
@yard_options
@json_option
def index(yard: Yard, as_json: bool) -> None:
    """Rebuild every page from the records."""
    from wheelyard.publish.pages import update_pages
    from wheelyard.store.ledger import Ledger

    ledger = Ledger(yard.ledger.store, trust_snapshots=False)
    written = update_pages(ledger, everything=True)
    lines = [f"The pages are up to date; {counted(written, 'page')} changed."]
    lines += [] if ledger.shelves() else [f"Nothing is published at {ledger.store.url}."]
    print_result(as_json, lines, pages_written=written)


@click.command()
@yard_options
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="Default: 8000. 0 picks a free one.")
def serve(yard: Yard, port: int) -> None:
    """Serve a folder store on loopback."""
    from wheelyard.store.folder import FolderStore
    from wheelyard.store.server import folder_server

    store = yard.ledger.store
    if not isinstance(store, FolderStore) or not store.root.is_dir():
        raise InputError(f"there is no folder store at {store.url}; publish something first, or give --store")
    with folder_server(store.root, port) as server:
        click.echo(f"Serving {store.root} at http://127.0.0.1:{server.server_port}/")
        server.serve_forever()


COMMANDS = (publish, adopt, index, serve)
