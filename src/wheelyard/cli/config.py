"""The matrix and the store that a command works on."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import click

from wheelyard.jobs.sources import WheelsSource
from wheelyard.model.errors import InputError
from wheelyard.model.reports import Event, Notice
from wheelyard.model.urls import MASK, parse_url

if TYPE_CHECKING:
    from wheelyard.config.matrix import Locations, Matrix
    from wheelyard.config.recipe_book import RecipeRules
    from wheelyard.jobs.jobs import Job
    from wheelyard.jobs.plans import Plan
    from wheelyard.plan.package_jobs import PlanOptions
    from wheelyard.publish.publisher import Publisher
    from wheelyard.store.interface import Store
    from wheelyard.store.record_log import RecordLog
    from wheelyard.system.processes import Context, SandboxOptions

DEFAULT_MATRIX = Path("matrix.yaml")


@dataclass
class CommandConfig:
    """Opens a command's matrix and store, each only when it is first asked for."""

    matrix_file: Path | None
    store_location: str | None
    single_writer: bool = False
    sandbox: "SandboxOptions | None" = None  # None: the defaults

    @property
    def has_matrix(self) -> bool:
        return bool(self.matrix_file) or DEFAULT_MATRIX.exists()

    @cached_property
    def matrix(self) -> "Matrix":
        from wheelyard.plan.expansion import confirmed_matrix

        return confirmed_matrix(self.matrix_file or DEFAULT_MATRIX)

    @cached_property
    def locations(self) -> "Locations":
        """The store and mirrors to use. The matrix's `url` and `single_writer` hold only for its own store."""
        from wheelyard.config.matrix import Locations
        from wheelyard.system.files import is_address, resolve_location

        locations = Locations()
        if "matrix" in vars(self):  # it has been read already
            locations = self.matrix.locations
        elif self.has_matrix:
            from wheelyard.config.matrix import read_locations

            try:
                locations = read_locations(self.matrix_file or DEFAULT_MATRIX)
            except InputError:
                # With --store, a broken matrix that only happens to lie in this folder is no obstacle.
                if self.matrix_file or not self.store_location:
                    raise
        # A folder would go with its runner, so the workflows name another store for a matrix that has only that.
        in_place_of_folder = None if is_address(locations.store) else os.environ.get("WHEELYARD_DEFAULT_STORE")
        named = self.store_location or in_place_of_folder
        if named and resolve_location(named) != locations.store:
            return Locations(named, mirrors=locations.mirrors, private=locations.private)
        return locations

    @cached_property
    def store(self) -> "Store":
        from wheelyard.system.files import is_on_github

        _url_from_environment()  # refuses a bad WHEELYARD_URL before anything is written
        location = self.locations.store
        if self.locations.private and is_on_github(location):
            raise InputError(
                f"the matrix has `private: true`, but anyone can read {location}; name a bucket as the store"
            )
        return open_for_command(location, self.single_writer or self.locations.single_writer)

    @cached_property
    def log(self) -> "RecordLog":
        from wheelyard.store.record_log import RecordLog

        return RecordLog(self.store.records)

    @cached_property
    def publisher(self) -> "Publisher":
        from wheelyard.publish.publisher import Publisher

        return Publisher(self.store, self.stated_url)

    def require_something_published(self) -> None:
        """Refuses an empty store, so that a mistyped location does not pass for a healthy one."""
        if self.store.is_empty():
            raise InputError(f"nothing is published at {self.store.hosting.url}; check --store or the matrix's `store`")

    def rules_for(self, name: str) -> "RecipeRules":
        """Returns the matrix's rules for a package, or its recipe's if the matrix does not list it."""
        from wheelyard.config.recipe_book import RecipeBook

        if not self.has_matrix:
            return RecipeBook().rules_for(name)
        package = self.matrix.package_named(name)
        return package.rules if package else self.matrix.book.rules_for(name)

    @property
    def stated_url(self) -> str | None:
        return _url_from_environment() or self.locations.url

    @property
    def store_url(self) -> str:
        return self.stated_url or self.store.hosting.url

    @property
    def url_for_users(self) -> str:
        """The address to put in install commands. For a private bucket with no URL of its own, it is s3://BUCKET."""
        hosting = self.store.hosting
        if self.locations.private and self.store_url == hosting.url and not hosting.is_local:
            return self.locations.store
        if hosting.is_never_public and self.store_url == hosting.url:
            click.echo(f"warning: installers cannot read {hosting.url}; set `url` to the bucket's own domain", err=True)
        return self.store_url

    def context(self) -> "Context":
        from wheelyard.system.cache import Cache
        from wheelyard.system.processes import Context, SandboxOptions

        folder = (self.matrix_file or DEFAULT_MATRIX).resolve().parent
        return Context(
            Cache.from_environment(),
            self.locations.mirrors,
            matrix_folder=folder,
            sandbox=self.sandbox or SandboxOptions(),
        )

    def plan(self, options: "PlanOptions") -> "Plan":
        from wheelyard.plan.planner import make_plan

        plan = make_plan(self.matrix, options, self.context(), self.store, self.store_url)
        for problem in plan.unreachable:
            click.echo(f"warning: {problem}", err=True)
        return plan

    def with_own_urls(self, job: "Job") -> "Job":
        """Returns the job with the matrix's URL for its vendor. A saved plan masks it if the files are copied."""
        if not (isinstance(job.source, WheelsSource) and job.source.copy):
            return job
        package = self.matrix.package_named(job.package) if self.has_matrix else None
        if package and package.vendor:
            return replace(job, source=replace(job.source, url=package.vendor.url))
        if MASK in job.source.url:
            raise InputError(f"the plan masks the URL of {job.package}'s vendor; give a matrix that has it as --matrix")
        return job

    def saved_jobs(self, path: Path, ids: Sequence[str], options: "PlanOptions") -> "tuple[list[Job], Context]":
        """Returns the jobs of a saved plan that these options select, and the context in which to run them."""
        from wheelyard.plan.plan_file import jobs_named, matrix_folder_of, narrowed, read_plan

        saved = read_plan(path)
        context = self.context()
        context = replace(context, mirrors=saved.mirrors.with_secrets_of(context.mirrors))
        for name, url in vars(context.mirrors).items():
            if url and MASK in url:
                raise InputError(
                    f"{path}: names the {name} mirror {url} without its path, which may hold a token. "
                    "Give a matrix with the same `mirrors` as --matrix"
                )
        if not self.matrix_file:
            context = replace(context, matrix_folder=matrix_folder_of(saved, path))
        jobs = narrowed(jobs_named(saved, ids, path), saved, options)
        return [self._with_secret_urls(job, context) for job in jobs], context

    def _with_secret_urls(self, job: "Job", context: "Context") -> "Job":
        """Looks up again the prebuilt wheels whose URLs a saved plan has left out, as they may hold a token."""
        from wheelyard.jobs.jobs import BuildJob, build_jobs_in

        if not (isinstance(job, BuildJob) and any(wheel.url == MASK for wheel in job.prebuilt)):
            return job
        if not self.has_matrix:
            raise InputError(f"the plan masks the URLs of {job.package}'s prebuilt wheels; give its matrix as --matrix")
        # The planner is slow to import, and most jobs do not need it.
        from wheelyard.model.platforms import known_platforms
        from wheelyard.plan.prebuilt_cells import with_prebuilt_wheels

        (found,) = build_jobs_in(with_prebuilt_wheels([job], self.matrix, known_platforms(), context)[0])
        by_plan = {replace(wheel, url=MASK): wheel for wheel in found.prebuilt}
        wheels = (by_plan.get(wheel, wheel) for wheel in job.prebuilt)
        return replace(job, prebuilt=tuple(wheel for wheel in wheels if wheel.url != MASK))


def open_for_command(location: str, single_writer: bool) -> "Store":
    """Opens a store. If its site has to be deployed, the command asks for that as it ends, however it ends."""
    from wheelyard.store.kinds import open_store

    def deploy_changes() -> None:
        if store.needs_deployment:
            request_deployment(store)

    store = open_store(location, single_writer, _print_note)
    command = click.get_current_context(silent=True)
    if command and command.find_root().invoked_subcommand != "ci":  # a workflow deploys once, at its end
        command.call_on_close(deploy_changes)
    return store


def request_deployment(store: "Store") -> None:
    if note := store.request_deployment():
        _print_note(Notice(note))


def _print_note(event: Event) -> None:
    if isinstance(event, Notice):
        click.echo(f"note: {event.text}", err=True)


def _url_from_environment() -> str | None:
    url = os.environ.get("WHEELYARD_URL", "").rstrip("/")
    try:
        return url if not url or url.startswith("file://") else parse_url(url)
    except ValueError as error:
        raise InputError(f"WHEELYARD_URL: {error}") from None
