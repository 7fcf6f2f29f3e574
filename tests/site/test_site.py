"""The site in a real browser, on a store with many packages, failures and yanks."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect
from support.commands import wheelyard
from support.servers import serving_plainly
from support.stores import fill_with_records, publisher_for
from support.wheels import add_built_wheel, add_failure, cell_with, job_for

from wheelyard.model.gpus import GpuCode
from wheelyard.store.folder import FolderStore

HOSTILE = "<img src=x onerror=alert(1)>"
AXES = ("torch", "cuda", "python", "arch", "gpu")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    store = FolderStore(folder / "www/it's (here)")
    fill_with_records(store, 600, projects=12)
    publisher = publisher_for(store.root)
    for package, version, torch, cuda, python, gpus in [
        ("demo", "1.0", "2.11", "13.0", "3.12", ("9.0", "12.0")),
        ("demo", "1.0", "2.11", "13.0", "3.14", ("9.0", "12.0")),
        ("demo", "1.0", "2.11", "12.8", "3.12", ("9.0",)),
        ("demo", "1.0", "2.8", "12.8", "3.10", ("8.0",)),
        ("demo", "1.1", "2.11", "13.0", "3.12", ("9.0",)),
        ("other", "3.0", "2.8", "12.8", "3.10", ()),
        ("other", "3.0", "2.10", "12.8", "3.10", ()),
    ]:
        job = job_for(cell_with(package=package, version=version, torch=torch, cuda=cuda, python=python))
        record = replace(add_built_wheel(folder, job), gpu_code=GpuCode(gpus))
        publisher.add_wheel(folder / record.filename, record)
    failed = job_for(cell_with(torch="2.10", cuda="12.8"))
    publisher.log.add(add_failure(folder, failed, error=HOSTILE, cause="cudnn-missing"))
    publisher.pages.update()
    wheelyard("yank", "--package=demo", "--version=1.1", "--reason", HOSTILE, "--store", store.root).ok()
    with serving_plainly(folder / "www") as url:
        yield f"{url}/it's%20(here)"


def chosen(page):
    return " ".join(page.locator(f"select[name={name}]").input_value() for name in AXES).strip()


def test_it_starts_with_the_newest_wheel_and_tells_the_script_of_a_store_with_no_url(page, site):
    page.goto(f"{site}/")
    expect(page.locator("#command")).to_contain_text("cu130/torch2.11")
    assert chosen(page) == "2.11 13.0 3.14 x86_64"
    assert re.fullmatch(r"curl -fsSL (\S+)/install.py \| python - demo --index \1", page.locator("#auto").inner_text())


@pytest.mark.parametrize(
    ("field", "value", "why", "nearest"),
    [
        ("package", "other", "Not built: this index has no other for torch 2.11", "torch 2.10, Python 3.10"),
        (
            "gpu",
            "A100",
            "Not built: demo 1.0 has no code for the A100, only for cards such as H100",
            "torch 2.8, Python 3.10",
        ),
        ("gpu", "T4", "No other torch or Python has a wheel of it for that GPU", None),
        ("torch", "2.10", f"Failed: the build of demo 1.0 failed: {HOSTILE}", "torch 2.11"),
        ("torch", "2.4", "Not possible: PyTorch has no torch 2.4 for CUDA 12.8 on x86_64", "torch 2.11"),
        ("python", "3.9", "Not possible: torch 2.11 does not support Python 3.9", "Python 3.12"),
        ("python", "3.13", "Not built: this index has no demo for torch 2.11, CUDA 12.8, Python 3.13", "Python 3.12"),
        ("arch", "aarch64", "Not built", "CPU x86_64"),
    ],
)
def test_a_choice_with_no_wheel_is_kept_and_the_nearest_is_offered(page, site, field, value, why, nearest):
    page.goto(f"{site}/?package=demo&torch=2.11&cuda=12.8&python=3.12")
    expect(page.locator("#command")).to_contain_text("cu128/torch2.11")
    page.locator(f"select[name={field}]").select_option(value)
    expect(page.locator("#absence")).to_contain_text(why)
    expect(page.locator("#command")).to_be_hidden()
    wanted = dict(zip(AXES, ["2.11", "12.8", "3.12", "x86_64", ""], strict=True)) | {field: value}
    assert chosen(page) == " ".join(wanted[axis] for axis in AXES).strip()
    page.reload()
    expect(page.locator("#absence")).to_contain_text(why)
    if nearest:
        page.get_by_role("button", name=f"Use the nearest: {nearest}", exact=True).click()
        expect(page.locator("#command")).to_be_focused()
    expect(page.locator("#nearest")).to_be_hidden()


@pytest.mark.parametrize(
    ("query", "why"),
    [
        ("package=demo&version=1.1&torch=2.11&cuda=13.0&python=3.12", f"Yanked: demo 1.1 was withdrawn ({HOSTILE})"),
        ("package=demo&cuda=13.0&gpu=V100", "Not possible: CUDA 13.0 does not support the V100"),
        ("package=demo&torch=2.40", "Not built: this index has no demo for torch 2.40"),
        ("package=demo&version=1.0;reboot", "Not built: this index has no demo 1.0;reboot"),
        ("package=Demo&cuda=13.0&gpu=7.0", "Not possible: CUDA 13.0 does not support the V100"),
        ("package=demo&gpu=voodoo", "voodoo is not a GPU that this page knows"),
        ("package=dmeo", "This index has no package dmeo"),
        ("package=demo&package=demo", "chosen twice"),
    ],
)
def test_a_link_to_something_with_no_wheel_says_why(page, site, query, why):
    page.goto(f"{site}/?{query}")
    expect(page.locator("#absence")).to_contain_text(why)
    expect(page.locator("#command")).to_be_hidden()
    assert "reboot" not in page.locator("#auto").inner_text()
    assert page.locator("img").count() == 0


def test_the_nearest_keeps_what_the_visitor_set_before_what_was_a_default(page, site):
    page.goto(f"{site}/?package=demo")
    page.locator("select[name=torch]").select_option("2.8")
    expect(page.locator("#nearest")).to_have_text("Use the nearest: CUDA 12.8, Python 3.10")


def test_several_packages_make_one_command(page, site):
    page.goto(f"{site}/?package=demo&tool=docker")
    page.get_by_text("Add a package").click()
    page.locator("select[name=package]").last.select_option("other")
    page.get_by_text("Use the nearest: torch 2.8, CUDA 12.8, Python 3.10").click()
    expect(page.locator("#command")).to_contain_text("pip install demo==1.0+cu128torch2.8 other==3.0+cu128torch2.8 ")
    expect(page.locator("#auto")).to_contain_text("python - demo other --index")
    text = page.locator("#command").text_content()
    assert text.startswith("FROM python:3.10-slim\n")
    page.goto(page.url)
    expect(page.locator("#command")).to_have_text(text)
    page.get_by_label("Remove this package").first.click()
    expect(page.locator("#command")).to_contain_text("pip install other==3.0+")


def test_it_works_by_keyboard(page, site):
    page.goto(f"{site}/?package=demo&torch=2.11&cuda=12.8&python=3.12")
    expect(page.locator("#command")).to_contain_text("torch2.11")
    for key in ["Tab"] * 4 + ["ArrowDown"] + ["Tab"] * 5 + ["ArrowRight"]:
        page.keyboard.press(key)
    expect(page.locator("#absence")).to_contain_text("Failed")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#command")).to_be_focused()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("[data-copies=command]")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").startswith("uv pip install demo==1.0+")


def test_it_is_readable_without_javascript(browser, site):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"{site}/")
        expect(page.locator("#picker")).to_be_hidden()
        assert "ADDRESS/install.py" in page.locator("noscript pre").inner_text()
        page.locator(".tiles a").first.click()
        page.locator(".version summary").last.click()
        assert [" ".join(row.split()) for row in page.locator(".grid tr:has(td)").all_inner_texts()] == [
            "2.11, 13.0, x86_64 none yanked none",
            "2.11, 13.0, x86_64 none built built",
            "2.11, 12.8, x86_64 none built none",
            "2.10, 12.8, x86_64 none failed none",
            "2.8, 12.8, x86_64 built none n/a",
        ]


def test_the_grid_leads_to_each_wheel_and_failure_and_text_stays_text(page, site):
    page.goto(f"{site}/packages/demo.html")
    page.locator(".grid a.yanked").click()
    expect(page.locator("details[open]")).to_contain_text(HOSTILE)
    expect(page.locator("details[open]")).to_contain_text("GPU targets9.0 (H100)")
    assert page.locator("img").count() == 0
    page.get_by_text("all its wheels").click()
    page.locator(".version summary").last.click()
    page.locator(".grid a.failed").click()
    expect(page.locator(".failure:target")).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 0


@pytest.mark.parametrize(
    "path",
    [
        "",
        "?package=demo&package=other&torch=2.11",
        "packages/project0.html",
        "packages/demo/cu130torch2.11.html",
        "cu130/torch2.11/",
    ],
)
def test_no_page_is_wider_than_a_phone(page, site, path):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{site}/{path}", wait_until="networkidle")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_with_ten_thousand_wheels_the_home_page_and_a_package_of_a_thousand_load_under_200_kb(page, tmp_path):
    store = FolderStore(tmp_path / "large")
    fill_with_records(store, 10_000, projects=10)
    publisher_for(store.root).pages.update()
    responses = []
    page.on("response", responses.append)
    with serving_plainly(store.root) as url:
        page.goto(url)
        expect(page.locator("#command")).to_contain_text("pip install")
        assert sum(len(response.body()) for response in responses) < 200_000
        assert len(page.goto(f"{url}/packages/project0.html").body()) < 200_000
        assert page.locator(".grid a.built").count() == 1000


def test_a_host_on_plain_http_is_trusted_by_name(browser, site):
    with browser.new_context() as context:
        page = context.new_page()
        page.route(
            "http://wheels.test/**",
            lambda route: route.fulfill(
                response=route.fetch(url=route.request.url.replace("http://wheels.test", site))
            ),
        )
        page.goto("http://wheels.test/")
        expect(page.locator("#command")).to_contain_text("/simple/ --trusted-host wheels.test")
