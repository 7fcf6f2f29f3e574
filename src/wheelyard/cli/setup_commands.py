"""The commands that set up a repository or a machine, and describe it."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from wheelyard.cli.config import DEFAULT_MATRIX, CommandConfig
from wheelyard.cli.options import config_options, json_option, plan_options, scope_option
from wheelyard.cli.output import print_findings, print_result, table
from wheelyard.model.errors import InputError, WheelyardError
from wheelyard.model.reports import Finding
from wheelyard.model.text import counted, format_size, nearest

if TYPE_CHECKING:
    from wheelyard.ci.scope import Scope
    from wheelyard.plan.package_jobs import PlanOptions
    from wheelyard.scaffold.derived_matrix import DerivedMatrix


@click.command()
@click.option(
    "--matrix",
    type=click.Path(path_type=Path),
    default=DEFAULT_MATRIX,
    metavar="FILE",
    help="The file to write the matrix to. Default: matrix.yaml.",
)
@click.option(
    "--github",
    is_flag=True,
    help="Also write the GitHub workflows that build the matrix, a noxfile and scripts/nox. "
    "If an earlier `init` wrote them, update the workflows and scripts, and keep the matrix.",
)
@click.option(
    "--source",
    metavar="URL",
    help="With --github, where the runners install wheelyard from: git+URL@COMMIT, or a wheel's URL. "
    "Default: where this wheelyard was installed from.",
)
@click.option(
    "--from",
    "origin",
    type=click.Path(exists=True, path_type=Path),
    metavar="PATH",
    help="Fill the matrix with the packages that need compiling in this requirements file, pyproject.toml, lock "
    "file or environment.yml, or in the environment of this Python.",
)
@click.option(
    "--update",
    is_flag=True,
    help="With --from, add to an existing matrix the packages and versions that it lacks.",
)
def init(matrix: Path, github: bool, source: str | None, origin: Path | None, update: bool) -> None:
    """Write a starter matrix, and optionally GitHub workflows.

    The matrix says which packages to build, and for which torch, CUDA and Python. An existing matrix is never
    overwritten.
    """
    from wheelyard.scaffold.starter import write_starter

    if update and (github or not origin):
        raise InputError("--update goes with --from, and without --github")
    derived = _derived_matrix(origin, matrix, update) if origin else None
    if derived and matrix.exists():
        from wheelyard.scaffold.matrix_update import update_matrix

        click.echo("\n".join(update_matrix(matrix, derived)))
        return
    content = derived.text() if derived else None
    is_update = github and matrix.with_name("noxfile.py").exists()
    local_source = None
    for path in write_starter(matrix, github, source, content):
        click.echo(f"Wrote {path}")
        if path.name == "requirements.txt" and "file://" in path.read_text():
            local_source = path
    if local_source:
        click.echo(
            f"{local_source} names a file of this machine, which GitHub's runners cannot reach. "
            "Run this again with --source git+URL@COMMIT."
        )
    if is_update:
        click.echo("The workflows are up to date. Next: read `git diff`, put back any edits of your own, and commit.")
    elif github:
        click.echo("Next: add .nox/ to .gitignore, push, set the source of Pages to GitHub Actions, and run Release.")
    elif derived and not derived.packages:
        click.echo("Next: add your packages to the matrix, and then run `wheelyard plan`.")
    else:
        click.echo("Next: `wheelyard plan`, then `wheelyard release`.")


def _derived_matrix(origin: Path, matrix: Path, update: bool) -> "DerivedMatrix":
    from wheelyard.scaffold.derived_matrix import derive_matrix

    if matrix.exists() and not update:
        raise InputError(f"{matrix} exists already; add to it with --update, or name a new one with --matrix")
    derived = derive_matrix(origin, matrix.absolute().parent)
    for line in derived.remarks(with_errors=True):
        click.echo(line)
    if not (derived.packages or derived.is_of_environment):
        raise WheelyardError(f"nothing in {origin} was found to need compiling, so no matrix was written")
    click.echo(f"To build: {', '.join(derived.packages) or 'nothing yet'}")
    return derived


@click.command()
def schema() -> None:
    """Print the JSON Schema of matrix.yaml, for an editor."""
    from wheelyard.config.keys import matrix_schema

    click.echo(matrix_schema())


@click.command()
@click.option(
    "--matrix",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Also list this matrix's own recipes. Default: matrix.yaml, if there is one.",
)
@click.option("--markdown", is_flag=True, help="Print the table as Markdown.")
@json_option
def recipes(matrix: Path | None, markdown: bool, as_json: bool) -> None:
    """List the recipes, which say how to build each package.

    Each is shown with its cost for one GPU target, and with the versions that have been run.
    """
    from wheelyard.config.recipe_book import RecipeBook
    from wheelyard.config.recipe_list import HEADINGS, markdown_table, summaries_of

    config = CommandConfig(matrix, None)
    summaries = summaries_of(config.matrix.book if config.has_matrix else RecipeBook())
    rows = [row for summary in summaries for row in summary.rows]
    lines = markdown_table(summaries) if markdown else table([HEADINGS, *rows])
    print_result(as_json, lines, recipes=list(map(vars, summaries)))


@click.command()
@config_options
@plan_options
@click.option(
    "--github",
    "repository",
    type=click.Choice(["public", "private"]),
    help="Check the set-up for GitHub's runners in a public or a private repository. Default: for this machine.",
)
@scope_option
@json_option
def check(config: CommandConfig, options: "PlanOptions", repository: str | None, scope: "Scope", as_json: bool) -> None:
    """Check the store and the runners before anything is compiled.

    This tries the credential, conditional writes and the store's public URL, and compares each job with its runner's
    memory, disk and time limit. It writes only under snapshots/ in the store. For a store on GitHub, it also looks at
    the repository's settings, for which it may make a release and delete it.
    """
    from wheelyard.jobs.jobs import build_jobs_in
    from wheelyard.plan.cost_summary import describe_backlog
    from wheelyard.plan.planner import make_plan
    from wheelyard.scaffold import setup_check
    from wheelyard.scaffold.github_check import check_github_store
    from wheelyard.store.github.store import GitHubStore

    matrix = config.matrix
    context = config.context()
    findings: list[Finding] = []
    if repository:
        findings += setup_check.check_repository(config.store, context.matrix_folder, repository == "public")
    if isinstance(config.store, GitHubStore):
        findings += check_github_store(config.store)
    elif not (repository and config.store.hosting.is_local):
        findings += setup_check.check_store(config.store, config.store_url, matrix.locations.private)
    is_store_usable = not any(finding.subject == "the store" for finding in findings)
    selection, notes = scope.narrowed(options.selection, matrix, context)
    plan = make_plan(matrix, replace(options, selection=selection), context, config.store if is_store_usable else None)
    notes += describe_backlog(plan.jobs, matrix.max_jobs, config.store.hosting)
    jobs = build_jobs_in(plan.jobs)
    runner = setup_check.this_machine(context.cache)
    if repository:
        jobs = [job for job in jobs if setup_check.is_hosted(job)]
        runner = setup_check.hosted_runner(repository == "private")
    heading = [
        f"Tried the store, and {counted(len(jobs), 'job')} against {runner.name}.",
        *(f"note: {note}" for note in notes),
    ]
    print_findings(as_json, [*findings, *setup_check.check_jobs(jobs, runner)], heading)


@click.command()
@click.argument("parts", metavar="[PART]...", nargs=-1)
@click.option(
    "--clean",
    is_flag=True,
    help="Delete the named parts. With no PART, delete all but objects, wheels and runs, which cannot be downloaded "
    "again. This is safe beside a running build.",
)
@json_option
def cache(parts: tuple[str, ...], clean: bool, as_json: bool) -> None:
    """Show how much disk the cache takes, or free it.

    Each PART is one of packages, toolchains, sources, work, objects, obsolete, wheels and runs. By default, all are
    shown, each with what it holds.
    """
    from wheelyard.environments import cache_upkeep
    from wheelyard.model.urls import Mirrors
    from wheelyard.system.cache import Cache
    from wheelyard.system.processes import Context

    context = Context(Cache.from_environment(), Mirrors())
    known = cache_upkeep.PARTS
    if unknown := [name for name in parts if name not in known]:
        raise InputError(f"the cache has no part {unknown[0]!r}{nearest(unknown[0], known)}")
    sizes = before = cache_upkeep.sizes_of_parts(context.cache)
    in_use = []
    if clean:
        disposable = [name for name, part in known.items() if part.is_disposable]
        in_use = cache_upkeep.clean(parts or disposable, context)
        sizes = cache_upkeep.sizes_of_parts(context.cache)
    freed = max(0, sum(before.values()) - sum(sizes.values()))
    lines = table([(name, format_size(sizes[name]), known[name].description) for name in parts or known])
    lines.append(f"{format_size(sum(sizes.values()))} in {context.cache.root}.")
    if clean:
        busy = " A build is running, so what it may need was left; run this again after it." if in_use else ""
        lines.append(f"Freed {format_size(freed)}.{busy}")
    print_result(as_json, lines, folder=str(context.cache.root), sizes=sizes, freed=freed, in_use=in_use)
