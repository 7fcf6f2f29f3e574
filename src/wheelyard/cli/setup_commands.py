"""The commands that set up a repository or a machine, and describe it."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from wheelyard.cli.config import DEFAULT_MATRIX, CommandConfig
from wheelyard.cli.options import config_options, json_option, plan_options
from wheelyard.cli.output import print_findings, print_result, table
from wheelyard.model.errors import InputError, WheelyardError
from wheelyard.model.text import counted, format_size, nearest

if TYPE_CHECKING:
    from wheelyard.plan.package_jobs import PlanOptions


@click.command()
@click.option(
    "--matrix", type=click.Path(path_type=Path), default=DEFAULT_MATRIX, metavar="FILE", help="Default: matrix.yaml."
)
@click.option("--github", is_flag=True, help="Also write the workflows, the noxfile and scripts/nox.")
@click.option("--source", metavar="URL", help="Where runners get wheelyard. Default: where this one came from.")
@click.option(
    "--from",
    "origin",
    type=click.Path(exists=True, path_type=Path),
    metavar="PATH",
    help="Take the packages from a requirements file, pyproject.toml, a lock file, or an environment's Python.",
)
def init(matrix: Path, github: bool, source: str | None, origin: Path | None) -> None:
    """Write a starter matrix. With --github, also write or update the workflows that build it."""
    from wheelyard.scaffold.starter import write_starter

    content = None
    if origin:
        from wheelyard.scaffold.derived_matrix import derive_matrix

        derived = derive_matrix(origin, matrix.absolute().parent)
        for line in derived.remarks(with_errors=True):
            click.echo(line)
        if not (derived.packages or derived.is_of_environment):
            raise WheelyardError(f"nothing in {origin} was found to need compiling, so no matrix was written")
        click.echo(f"To build: {', '.join(derived.packages) or 'nothing yet; add your packages to the matrix'}")
        content = derived.text()
    is_update = github and matrix.with_name("noxfile.py").exists()
    for path in write_starter(matrix, github, source, content):
        click.echo(f"Wrote {path}")
        if path.name == "requirements.txt" and "file://" in path.read_text():
            click.echo("  It names a file of this machine. Change that to a URL that GitHub's runners can reach.")
    if is_update:
        click.echo("The workflows are up to date. Next: read `git diff`, put back any edits of your own, and commit.")
    elif github:
        click.echo("Next: name a bucket, as docs/github.md shows.")
    else:
        click.echo("Next: `wheelyard plan`, then `wheelyard release`.")


@click.command()
def schema() -> None:
    """Print the JSON Schema of matrix.yaml, for an editor."""
    from wheelyard.config.keys import matrix_schema

    click.echo(matrix_schema())


@click.command()
@click.option("--matrix", type=click.Path(path_type=Path), metavar="FILE", help="Also list the recipes beside it.")
@click.option("--markdown", is_flag=True, help="Print the table as Markdown.")
@json_option
def recipes(matrix: Path | None, markdown: bool, as_json: bool) -> None:
    """List the recipes, each with its cost for one GPU target and the versions that have been run."""
    from wheelyard.config.recipe_book import RecipeBook
    from wheelyard.config.recipe_list import HEADINGS, markdown_table, summaries_of

    config = CommandConfig(matrix, None)
    summaries = summaries_of(config.matrix.book if config.has_matrix else RecipeBook())
    plain = table([HEADINGS, *(row for one in summaries for row in one.rows)]).splitlines()
    print_result(as_json, markdown_table(summaries) if markdown else plain, recipes=list(map(vars, summaries)))


@click.command()
@config_options
@plan_options
@click.option(
    "--github",
    "repository",
    type=click.Choice(["public", "private"]),
    help="Judge the jobs by GitHub's runners for such a repository, and not by this machine.",
)
@json_option
def check(config: CommandConfig, options: "PlanOptions", repository: str | None, as_json: bool) -> None:
    """Try the credential, conditional writes and the public URL, and see that each job fits its runner."""
    from wheelyard.jobs.jobs import build_jobs_in
    from wheelyard.plan.planner import make_plan
    from wheelyard.scaffold import setup_check

    matrix, context = config.matrix, config.context()
    findings = list(setup_check.check_repository(config.store, context.matrix_folder)) if repository else []
    if not (repository and config.store.hosting.is_local):
        findings += setup_check.check_store(config.store, config.store_url, matrix.locations.private)
    is_store_usable = not any(finding.subject == "the store" for finding in findings)
    jobs = build_jobs_in(make_plan(matrix, options, context, config.store if is_store_usable else None).jobs)
    runner = setup_check.this_machine(context.cache)
    if repository:
        jobs, runner = list(filter(setup_check.is_hosted, jobs)), setup_check.hosted_runner(repository == "private")
    heading = [f"Tried the store, and {counted(len(jobs), 'job')} against {runner.name}."]
    print_findings(as_json, [*findings, *setup_check.check_jobs(jobs, runner)], heading)


@click.command()
@click.argument("parts", metavar="[PART]...", nargs=-1)
@click.option("--clean", is_flag=True, help="Free the parts that are named, or else all that can be downloaded again.")
@json_option
def cache(parts: tuple[str, ...], clean: bool, as_json: bool) -> None:
    """Show what takes the disk in the cache, or free it. It is safe beside a running build."""
    from wheelyard.environments import cache_upkeep
    from wheelyard.model.urls import Mirrors
    from wheelyard.system.cache import Cache
    from wheelyard.system.processes import Context

    context, known = Context(Cache.from_environment(), Mirrors()), cache_upkeep.PARTS
    if unknown := [name for name in parts if name not in known]:
        raise InputError(f"the cache has no part {unknown[0]!r}{nearest(unknown[0], known)}")
    sizes = before = cache_upkeep.sizes_of_parts(context.cache)
    in_use = []
    if clean:
        in_use = cache_upkeep.clean(parts or [name for name, part in known.items() if part.is_disposable], context)
        sizes = cache_upkeep.sizes_of_parts(context.cache)
    freed = max(0, sum(before.values()) - sum(sizes.values()))
    lines = table([(name, format_size(sizes[name]), known[name].description) for name in parts or known]).splitlines()
    lines.append(f"{format_size(sum(sizes.values()))} in {context.cache.root}.")
    if clean:
        busy = " A build is running, so what it may need was left; run this again after it." if in_use else ""
        lines.append(f"Freed {format_size(freed)}.{busy}")
    print_result(as_json, lines, folder=str(context.cache.root), sizes=sizes, freed=freed, in_use=in_use)


COMMANDS = (init, schema, recipes, check, cache)
