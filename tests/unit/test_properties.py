"""What must hold for any input. The examples are seeded, so every run tries the same ones."""

import io
import json
import tempfile
from dataclasses import replace
from html.parser import HTMLParser
from itertools import product
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from packaging.utils import parse_wheel_filename
from packaging.version import Version
from pypi_simple import ProjectPage, RepositoryPage
from ruamel.yaml import YAML
from support.commands import wheelyard
from support.wheels import CELL, add_built_wheel, add_failure, cell_with, empty_library, job_for, write_wheel

from wheelyard.config.keys import MatrixFile, PackageKeys
from wheelyard.config.matrix import read_matrix
from wheelyard.jobs.records import StatusRecord
from wheelyard.model.errors import InputError
from wheelyard.model.platforms import known_platforms
from wheelyard.model.wheel_names import WheelIdentity, WheelName
from wheelyard.plan.plan_file import read_plan
from wheelyard.site import pages as site_pages
from wheelyard.site import simple
from wheelyard.store.inventory import Inventory
from wheelyard.wheels.archive import open_wheel
from wheelyard.wheels.checks import check_contents
from wheelyard.wheels.repair import relabel

TABLE = known_platforms()
TAGS = "cp312-cp312-manylinux_2_28_x86_64"


def seeded(examples):
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


def some(values, most=3):
    return st.lists(st.sampled_from(list(values)), min_size=1, max_size=most, unique=True)


VERSIONS = st.builds(
    lambda major, minor, end: f"{major}.{minor}{end}",
    st.integers(0, 30),
    st.integers(0, 30),
    st.sampled_from(["", ".1", ".post1", "rc2"]),
)
MATRICES = st.fixed_dictionaries(
    {
        "torch": some(TABLE.torches),
        "cuda": some(TABLE.cudas),
        "python": some(TABLE.pythons),
        "arch": some(["x86_64", "aarch64"]),
        "packages": st.dictionaries(
            st.sampled_from(["demo", "3dgs", "flash-attn", "transformer-engine"]),
            st.fixed_dictionaries({"versions": st.lists(VERSIONS, min_size=1, max_size=2, unique_by=Version)}),
            min_size=1,
            max_size=2,
        ),
    }
)
WORDS = st.sampled_from(["2.11", ">=2.9", "latest", "true", "1e999", "nan", "-1", "~x", "s3:/b", "http://[", ""])
ANYTHING = st.recursive(
    st.none() | WORDS | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["path", "git", "when", "python", "env", "pypi", "x"]), inner, max_size=2)
    ),
    max_leaves=4,
)
GOOD = {"torch": "2.11", "python": "3.12", "packages": {"demo": {"versions": "1.0"}}}


def problems_of(content):
    Path("matrix.yaml").write_bytes(content)
    try:
        assert read_matrix(Path("matrix.yaml")).packages
    except InputError as error:
        return error.problems or ["no problem is named"]
    return []


def read_or_refuse(content):
    assert [problem for problem in problems_of(content) if not problem.startswith("matrix.yaml")] == []


@seeded(200)
@given(st.sampled_from(MatrixFile.names()), st.sampled_from(PackageKeys.names()), ANYTHING, st.booleans())
def test_any_value_under_any_key_is_read_or_refused(top, inner, value, at_top):
    changes = {top: value} if at_top else {"packages": {"demo": {"versions": "1.0", inner: value}}}
    read_or_refuse(json.dumps(GOOD | changes).encode())


@seeded(200)
@given(
    st.integers(0, 70),
    st.integers(0, 5),
    st.binary(max_size=3) | st.text("&*!%|>'\"\\{}[]:,-?#\n\t <=@`").map(str.encode),
)
def test_any_slip_of_the_hand_is_read_or_refused(position, length, typed):
    content = b"torch: [2.11]\npython: 3.12\npackages:\n  demo:\n    versions: '1.0'\n"
    read_or_refuse(content[:position] + typed + content[position + length :])


def plan_of(content, *options):
    Path("matrix.yaml").write_bytes(content)
    return wheelyard("plan", "--json", *options).ok().json


def axes_of(cells):
    return sorted(
        tuple(cell[axis] for axis in ("package", "version", "torch", "cuda", "python", "arch")) for cell in cells
    )


@seeded(25)
@given(MATRICES, st.booleans(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from(["\n", "\r\n"]))
def test_how_a_matrix_is_saved_does_not_change_its_plan(matrix, flow, encoding, newline):
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = flow
    yaml.dump(matrix, text)
    saved = plan_of(text.getvalue().replace("'", "").replace("\n", newline).encode(encoding))
    clean = plan_of(json.dumps(matrix).encode())
    assert (axes_of(saved["cells"]), axes_of(saved["skipped"])) == (axes_of(clean["cells"]), axes_of(clean["skipped"]))


@seeded(25)
@given(MATRICES)
def test_each_combination_is_planned_or_skipped_once_and_each_cell_is_in_one_job(matrix):
    plan = plan_of(json.dumps(matrix).encode())
    releases = [(name, version) for name, keys in matrix["packages"].items() for version in keys["versions"]]
    combinations = product(releases, *(matrix[axis] for axis in ("torch", "cuda", "python", "arch")))
    assert axes_of(plan["cells"] + plan["skipped"]) == sorted((*release, *axes) for release, *axes in combinations)
    assert all(skip["reason"] for skip in plan["skipped"])
    assert all(
        cell["python"] in TABLE.builds[cell["torch"], cell["cuda"], cell["arch"]].pythons for cell in plan["cells"]
    )

    Path("plan.json").write_text(json.dumps(plan))
    assert axes_of(cell.axes for job in read_plan(Path("plan.json")).jobs for cell in job.cells) == axes_of(
        plan["cells"]
    )

    package, python = next(iter(matrix["packages"])), matrix["python"][0]
    selected = wheelyard("plan", "--json", "--package", package, "--python", python).ok().json
    assert selected["cells"] == [
        cell for cell in plan["cells"] if (cell["package"], cell["python"]) == (package, python)
    ]


@seeded(40)
@given(
    st.dictionaries(
        st.text('ab é,"+', min_size=1, max_size=6).map("demo/{}".format), st.binary(max_size=50), max_size=4
    ),
    st.text(max_size=40),
    VERSIONS,
    st.integers(1, 9999),
    st.booleans(),
)
def test_relabelling_keeps_every_byte_passes_the_checks_and_is_idempotent(files, description, version, number, label):
    files |= {"demo/lib.so": empty_library()}
    job = job_for(cell_with(version=version), build_number=number, recipe={"label": label})
    with tempfile.TemporaryDirectory(dir=".") as name:
        raw = write_wheel(Path(name, "raw"), f"demo-0.1-{TAGS}.whl", files, headers=f"\n{description}")
        with open_wheel(raw) as wheel:
            once = relabel(wheel, Path(name, "once"), job.identity, job.cells[0], job.recipe)
        with open_wheel(once) as wheel:
            check_contents(wheel, wheel.binaries(Path(name, "binaries")), job.cells[0], job.identity)
            assert {member: wheel.archive.read(member) for member in files} == files
            assert wheel.dist_info_file("METADATA").endswith(f"\n\n{description}".encode())
            assert (
                relabel(wheel, Path(name, "twice"), job.identity, job.cells[0], job.recipe).read_bytes()
                == once.read_bytes()
            )
    assert WheelName.parse(once.name).built_for == job.channel


@seeded(50)
@given(VERSIONS, st.integers(1, 9998), st.integers(1, 9998), st.booleans())
def test_an_installer_prefers_the_higher_build_number(version, number, more, label):
    def rank(build_number):
        identity = WheelIdentity.of("demo", version, CELL.channel, build_number, label)
        return parse_wheel_filename(identity.filename(TAGS))[1:3]

    assert rank(number) < rank(number + more)


class Elements(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found = []
        self.feed(page.decode())

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, [name for name, _ in attributes]))


def records_with(text, yanked):
    """The reason is made of pieces that could end an attribute or start an element."""
    records = []
    for number, is_yanked in enumerate(yanked):
        wheel = add_built_wheel("built", job_for(cell_with(version=f"1.{number}")))
        records.append(replace(wheel, notes=(text,), requires_python=text, source={text: text}))
        about = {"project": "demo", "cell": wheel.cell, "filename": wheel.filename}
        if is_yanked:
            records.append(StatusRecord(**about, sequence=1, status="yanked", reason=text))
    return [*records, add_failure("built", job_for(cell_with(version="9")), error=text, phase=text)]


MARKUP = st.lists(st.sampled_from(['"', "'", "<b>", "</a>", "<!--", "&amp;", " x=1", "{{", "é", "\\"]), min_size=1).map(
    "".join
)


@seeded(30)
@given(MARKUP, st.lists(st.booleans(), min_size=1, max_size=3), st.randoms())
def test_pages_follow_the_records_in_any_order_and_keep_text_as_text(text, yanked, random):
    def pages(records):
        listings = Inventory(records).wheels
        return (
            simple.project_html("demo", listings, "../../../../", ""),
            simple.project_json("demo", listings, "../../../../", ""),
            site_pages.package_html(site_pages.ProjectRecords("demo", Inventory(records), "", ())),
        )

    records = records_with(text, yanked)
    html, as_json, for_people = pages(records)
    assert pages(random.sample(records, len(records))) == (html, as_json, for_people)
    plain_html, _, plain_for_people = pages(records_with("plain", yanked))
    assert Elements(html).found == Elements(plain_html).found
    assert Elements(for_people).found == Elements(plain_for_people).found

    def files(page):
        return [
            (file.filename, file.url, file.digests, file.requires_python, file.yanked_reason) for file in page.packages
        ]

    listed = files(ProjectPage.from_html("demo", html))
    assert listed == files(ProjectPage.from_json_data(json.loads(as_json)))
    assert [(file[3], file[4]) for file in listed] == [(text, text if is_yanked else None) for is_yanked in yanked]
    assert len(RepositoryPage.from_html(html).links) == len(yanked)
