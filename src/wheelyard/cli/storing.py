"""The commands that start from the store."""

from pathlib import Path

import click

from wheelyard.cli.options import Project, json_option, project_options, saved_plan_options
from wheelyard.cli.progress import showing_progress
from wheelyard.cli.text import counted
from wheelyard.model.errors import InputError


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@project_options
@saved_plan_options
@json_option
def publish(folder: Path, project: Project, plan_file: Path | None, job_ids: tuple[str, ...], as_json: bool) -> None:
    """Upload what `build` left in a folder, and update the pages."""
    from wheelyard.cli.summaries import Summary
    from wheelyard.plan.documents import read_jobs
    from wheelyard.plan.planner import PlanOptions
    from wheelyard.publish.folders import publish_folder
    from wheelyard.publish.wheels import Result
    from wheelyard.system.cache import Cache
    from wheelyard.wheels.built import BuiltFolder

    jobs = read_jobs(plan_file, job_ids)[0] if plan_file else project.all_jobs(PlanOptions())
    with showing_progress() as report:
        publication = publish_folder(BuiltFolder(folder), jobs, project.ledger, Cache.from_environment(), report)
    summary = Summary()
    summary.add_publication(publication)
    summary.add_instructions(
        [one for one, result in publication.wheels if result is not Result.LOST], project.store_url
    )
    summary.finish(as_json)


@click.command()
@project_options
def index(project: Project) -> None:
    """Rebuild every page from the records."""
    from wheelyard.publish.pages import update_pages
    from wheelyard.store.ledger import Ledger

    written = update_pages(Ledger(project.ledger.store, trust_snapshots=False), everything=True)
    click.echo(f"The pages are up to date; {counted(written, 'page')} changed.")


@click.command()
@project_options
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="Default: 8000. 0 picks a free one.")
def serve(project: Project, port: int) -> None:
    """Serve a folder store on loopback."""
    from wheelyard.store.folder import FolderStore
    from wheelyard.store.server import folder_server

    store = project.ledger.store
    if not isinstance(store, FolderStore) or not store.root.is_dir():
        raise InputError(f"there is no folder store at {store.url}; publish something first, or give --store")
    with folder_server(store.root, port) as server:
        click.echo(f"Serving {store.root} at http://127.0.0.1:{server.server_port}/")
        server.serve_forever()


COMMANDS = (publish, index, serve)
