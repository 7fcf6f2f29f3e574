"""The site in a real browser, on a store with the shape of the shipped matrix, and with all that goes wrong in one."""

import hashlib
import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.builds import write_matrix
from support.commands import wheelyard
from support.servers import FakeIndex, serving_plainly
from support.wheels import add_built_wheel, cell_with, job_for

from wheelyard.jobs.records import UNFINISHED, Cost, record_to_json
from wheelyard.model.axes import python_tag
from wheelyard.model.gpus import GpuCode
from wheelyard.plan.plan_file import read_plan
from wheelyard.publish.publisher import Publisher
from wheelyard.store.kinds import open_store
from wheelyard.store.layout import record_key

PACKAGES = {
    "transformer-engine": {"versions": ["1.13.0", "2.12.0"]},
    "flash-attn": {"versions": ["2.6.3", "2.7.4.post1", "2.8.3", "2.8.3.post2"]},
    "causal-conv1d": {"versions": "1.7.0"},
    "mamba-ssm": {"versions": "2.3.1"},
    "pycuda": {"versions": "2026.1"},
    "xformers": {"versions": "0.0.34"},
    "hopeless": {"versions": "1.0", "torch": "2.11", "cuda": "13.0", "python": "3.12", "arch": "x86_64"},
}
EXCLUDE = [
    {"package": "transformer-engine", "version": "1.13.0", "torch": ">=2.7", "reason": "1.13 is for an older torch"},
    {"package": "flash-attn", "version": "2.6.3", "torch": ">=2.7", "reason": "only an old engine needs it"},
]
YANKED = "flash_attn-2.7.4.post1-1_cu128torch2.8-cp312-cp312-manylinux_2_28_x86_64.whl"
USUAL = "torch=2.11&cuda=13.0&python=3.12"
SCREENS = {"desktop": {"width": 1280, "height": 720}, "phone": {"width": 360, "height": 740}}


def fate_of(cell):
    """What the store has for a cell: a wheel, nothing, or a failure in some phase."""
    torch, package = cell.channel.torch, cell.package
    if package == "hopeless" or (package, cell.version, torch, cell.python) == ("flash-attn", "2.8.3", "2.9", "3.13"):
        return "compiling"
    if (package, cell.version, torch) == ("flash-attn", "2.8.3.post2", "2.10"):
        return UNFINISHED
    is_unbuilt = torch == "2.16" or (package, torch, cell.arch) == ("causal-conv1d", "2.12", "x86_64")
    return None if is_unbuilt and package != "flash-attn" else "wheel"


def record_for(job, cell, model):
    fate = fate_of(cell)
    if fate != "wheel":
        return fate and job.failure(cell, fate, "kernel.cu(7): error: identifier is undefined", Cost())
    tag = python_tag(cell.python)
    filename = job.identity.filename(f"{tag.rstrip('t')}-{tag}-manylinux_2_28_{cell.arch}")
    facts = {"filename": filename, "sha256": hashlib.sha256(filename.encode()).hexdigest(), "inputs": job.inputs}
    usage = replace(job.recipe.usage, import_torch_first=False)
    return replace(model, project=job.recipe.distribution, cell=cell, usage=usage, gpu_code=GpuCode(job.gpus), **facts)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Yields the site's URL, and a function that plans the matrix again."""
    folder = tmp_path_factory.mktemp("large")
    with FakeIndex() as index, serving_plainly(folder) as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("WHEELYARD_CACHE", str(folder / "cache"))
        axes = {"torch": ">=2.4,<=2.16", "cuda": None, "python": ">=3.10,<=3.14", "arch": ["x86_64", "aarch64"]}
        mirrors = {"pypi": index.url, "conda": f"{index.root}/conda"}
        packages = {name: keys | {"needs": []} for name, keys in PACKAGES.items()}
        matrix = write_matrix(
            folder, packages, **axes, gpus=["8.0", "9.0"], exclude=EXCLUDE, mirrors=mirrors, url=f"{url}/wheelhouse"
        )

        def plan():
            return wheelyard("plan", "--matrix", matrix, "--json").ok()

        (folder / "plan.json").write_text(plan().stdout)
        planned = read_plan(folder / "plan.json")
        publisher = Publisher(open_store(str(folder / "wheelhouse")), f"{url}/wheelhouse")
        model = add_built_wheel(folder, job_for())
        for record in filter(None, (record_for(job, cell, model) for job in planned.jobs for cell in job.cells)):
            publisher.store.records.write(record_key(record), record_to_json(record))
        own_torch = replace(job_for(), channel=cell_with(environment="ngc", torch_id="0123456789").channel)
        record = add_built_wheel(folder, own_torch)
        publisher.add_wheel(folder / record.filename, record)
        publisher.pages.update(wanted=planned.find_wanted())
        wheelyard("yank", YANKED, "--reason=wrong gradients", "--matrix", matrix).ok()
        wheelyard("retire", "--torch=2.4", "--matrix", matrix).ok()
        yield f"{url}/wheelhouse", plan


@pytest.fixture
def site(store):
    return store[0]


@pytest.fixture(params=SCREENS)
def screen(request, page):
    page.set_viewport_size(SCREENS[request.param])
    return request.param


def photograph(page, name):
    """Leaves a screenshot in the folder that SCREENSHOTS names, for a person to look at."""
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))


def test_a_plain_pip_line_is_on_the_first_screen(page, site, screen):
    page.goto(f"{site}/?package=flash-attn&version=2.8.3&{USUAL}")
    line = "pip install flash-attn==2.8.3 'torch==2.11.*' --only-binary :all: --extra-index-url"
    expect(page.locator("#command")).to_have_text(f"{line} {site}/cu130/torch2.11/simple/")
    expect(page.locator("#command")).to_be_in_viewport(ratio=1)
    expect(page.locator("#replacing")).to_contain_text("pip install --force-reinstall --no-deps flash-attn==2.8.3 ")
    expect(page.locator("#auto")).to_have_text(f"curl -fsSL {site}/install.py | python - flash-attn==2.8.3")
    assert page.evaluate("document.documentElement.scrollWidth") <= SCREENS[screen]["width"]
    photograph(page, f"home-{screen}")


def test_each_packages_counts_agree_with_the_plan(page, store):
    site, plan = store
    cells = plan().json["cells"]
    assert len(cells) > 1900
    for package in PACKAGES:
        page.goto(f"{site}/")
        page.locator(".tiles a").filter(has=page.get_by_text(package, exact=True)).click()
        shown = re.findall(r"([\d,]+) (missing|failed|yanked)", page.locator("#counts").inner_text())
        planned = Counter(
            "yanked" if (cell["reason"] or "").startswith("yanked") else cell["state"]
            for cell in cells
            if cell["package"] == package
        )
        del planned["published"]
        assert {state: int(count.replace(",", "")) for count, state in shown} == planned, package
    assert planned == {"failed": 1}


def test_a_whole_job_that_is_missing_has_its_row_and_differs_from_one_that_is_left_out(page, site):
    page.goto(f"{site}/packages/transformer-engine-torch.html")
    expect(page.locator("#skipped ~ details").filter(has_text="1.13 is for an older torch")).to_contain_text("1.13.0: ")
    page.goto(f"{site}/packages/mamba-ssm.html")
    row = page.locator(".grid tr").filter(has_text="2.16, 13.2, x86_64")
    assert row.locator("td > *").evaluate_all("cells => [...new Set(cells.map(cell => cell.className))].sort()") in (
        ["missing"],
        ["impossible", "missing"],
    )


@pytest.mark.parametrize(
    ("query", "why"),
    [
        (
            "package=xformers&torch=2.8&cuda=12.8&python=3.12",
            "Left out: xformers 0.0.34 is not built for this, because: ",
        ),
        (f"package=transformer-engine&version=1.13.0&{USUAL}", "1.13 is for an older torch"),
        ("package=mamba-ssm&torch=2.6&cuda=11.8&python=3.12", "conda-forge has no nvcc for CUDA 11.8"),
        ("package=mamba-ssm&torch=2.16&cuda=13.2&python=3.12", "Missing: mamba-ssm 2.3.1 is planned, but it has not"),
        (f"package=mamba-ssm&{USUAL}&gpu=T4", "no code for the T4, only for cards such as A100, A10, L4, H100"),
        (f"package=hopeless&{USUAL}", "failed: kernel.cu(7): error: identifier is undefined"),
    ],
)
def test_every_absence_has_its_reason(page, site, query, why):
    page.goto(f"{site}/?{query}")
    expect(page.locator("#absence")).to_contain_text(why)


def test_a_failure_links_to_its_error(page, site):
    page.goto(f"{site}/?package=hopeless&{USUAL}")
    page.locator("#absence").get_by_role("link").click()
    expect(page.locator(".failure:target")).to_contain_text("identifier is undefined")


def test_a_package_that_needs_no_torch_brings_none(page, site):
    page.goto(f"{site}/?package=flash-attn")
    page.locator("select[name=package]").select_option("pycuda")
    page.locator("select[name=cuda]").select_option("13.0")
    expect(page.locator("#command")).to_contain_text("pip install pycuda==2026.1+cu130 --only-binary")
    expect(page.locator("select[name=torch]")).to_be_disabled()
    page.locator("select[name=package]").select_option("flash-attn")
    expect(page.locator("#command")).to_contain_text("'torch==")
    page.goto(f"{site}/?package=mamba-ssm&package=pycuda&{USUAL}")
    expect(page.locator("#command")).to_contain_text("pycuda==2026.1+cu130 'torch==2.11.*'")


def test_a_channels_page_has_its_index_hashes_yanks_and_details(page, site, screen):
    page.goto(f"{site}/cu128/torch2.8/")
    expect(page.locator("#index-url")).to_have_text(f"{site}/cu128/torch2.8/simple/")
    photograph(page, f"channel-{screen}")
    row = page.locator("tr").filter(has_text=YANKED)
    expect(row).to_contain_text(f"yanked wrong gradients{hashlib.sha256(YANKED.encode()).hexdigest()}")
    assert page.evaluate("document.documentElement.scrollWidth") <= SCREENS[screen]["width"]
    row.get_by_text("Details").click()
    expect(page.locator("details[open]")).to_contain_text(YANKED)
    expect(page.locator("details[open]")).to_contain_text("8.0 (A100, A10, L4); 9.0 (H100)")


def test_a_channels_link_opens_that_package_and_never_another_cpu_unasked(page, site):
    page.goto(f"{site}/cu130/torch2.12/")
    page.locator("h2:text-is('causal-conv1d') + p a").click()
    expect(page.locator("#absence")).to_contain_text("Missing: causal-conv1d 1.7.0")
    expect(page.locator("select[name=arch]")).to_have_value("x86_64")
    expect(page.locator("#nearest")).to_have_text("Use the nearest: CPU aarch64")


def test_a_packages_page_begins_with_its_problems(page, site, screen):
    page.goto(f"{site}/packages/flash-attn.html")
    photograph(page, f"package-{screen}")
    expect(page.locator("#failed li").first).to_be_in_viewport()
    expect(page.locator("#yanked")).to_contain_text("wrong gradients")
    expect(page.locator("#missing")).to_contain_text("it will be tried again")
    expect(page.locator(".version summary").filter(has_text="2.7.4.post1")).to_contain_text("1 yanked")
    assert page.evaluate("document.documentElement.scrollHeight") < 3500
    for _ in range(6):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".failure:target")).to_contain_text("identifier is undefined")


def test_the_grid_keeps_its_header_and_shows_every_python(page, site, screen):
    page.goto(f"{site}/packages/flash-attn.html")
    grid = page.locator(".scroll").first
    grid.evaluate("grid => { grid.scrollIntoView(); grid.scrollTop = grid.scrollHeight; }")
    photograph(page, f"grid-{screen}")
    expect(grid.locator("thead th").last).to_be_in_viewport(ratio=0.9)
    expect(grid.locator("tr").last).to_be_in_viewport()


def test_newest_says_when_it_is_not_and_a_retired_channel_is_marked(page, site):
    page.goto(f"{site}/?package=flash-attn&torch=2.10&cuda=12.8&python=3.12")
    expect(page.locator("#warnings")).to_contain_text("This is flash-attn 2.8.3, and not the newest. Missing: ")
    page.goto(f"{site}/?package=flash-attn&torch=2.4&cuda=12.1&python=3.12")
    expect(page.locator("#warnings")).to_contain_text("retired")


def test_nothing_can_be_copied_while_a_package_loads_or_after_it_fails_to(browser, site):
    with browser.new_context() as context:
        page, held = context.new_page(), []
        page.route("**/picker/mamba-ssm.json", lambda route: held.append(route))
        page.goto(f"{site}/?package=flash-attn&{USUAL}")
        expect(page.locator("[data-copies=command]")).to_be_enabled()
        with page.expect_request("**/mamba-ssm.json"):
            page.locator("select[name=package]").select_option("mamba-ssm")
        expect(page.locator("#command")).to_be_empty()
        expect(page.locator("[data-copies=command]")).to_be_disabled()
        held[0].fulfill(status=503)
        expect(page.locator("#absence")).to_contain_text("the server answered 503")
        expect(page.locator("[data-copies=auto]")).to_be_disabled()


def test_an_environments_command_has_the_address(page, site):
    for path in ("", "env/ngc/"):
        page.goto(f"{site}/{path}")
        expect(page.locator("[data-has-address]").first).to_contain_text(f"curl -fsSL {site}/install.py | python - ")
        assert "ADDRESS" not in page.locator("main").inner_text()


def test_a_link_may_name_a_card_and_a_whole_version(page, site):
    page.goto(f"{site}/?package=flash-attn&torch=2.8.0&cuda=cu128&python=3.12.4&gpu=NVIDIA GeForce RTX 4090")
    expect(page.locator("#command")).to_contain_text("cu128/torch2.8/simple/")
    expect(page.locator("select[name=gpu]")).to_have_value("RTX 40 series")
