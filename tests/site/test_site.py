"""The site in a real browser, and its commands in real pip and uv."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.commands import run, wheelyard
from support.environments import PYTHON, main_index_variables, make_environment, torch_wheel, versions_in
from support.servers import FakeIndex, serving
from support.stores import fill_with_records, publisher_for
from support.wheels import CELL, add_built_wheel, add_failure, job_for, sdist_bytes
from uv import find_uv_bin

from wheelyard.model.gpus import GpuCode
from wheelyard.platforms.table import known_platforms
from wheelyard.store.folder import FolderStore

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Under a prefix that is awkward in a shell."""
    folder = tmp_path_factory.mktemp("site")
    store = FolderStore(folder / "www/it's (here)")
    publisher = publisher_for(store.root)
    for package, version, torch, cuda, python, gpus in [
        ("demo", "1.0", "2.11", "13.0", PYTHON, ("9.0", "12.0")),
        ("demo", "1.0", "2.11", "12.8", PYTHON, ("9.0",)),
        ("demo", "1.0", "2.9", "12.8", "3.10", ("8.0",)),
        ("demo", "1.1", "2.11", "13.0", PYTHON, ("9.0",)),
        ("other", "3.0", "2.9", "12.8", "3.10", ()),
        ("other", "3.0", "2.10", "12.8", "3.10", ()),
    ]:
        job = job_for(replace(CELL, package=package, version=version, torch=torch, cuda=cuda, python=python))
        record = replace(add_built_wheel(folder, job), gpu_code=GpuCode(gpus))
        publisher.add_wheel(folder / record.filename, record)
    publisher.ledger.add(add_failure(folder, job_for(replace(CELL, torch="2.10", cuda="12.8")), error=HOSTILE))
    publisher.pages.update()
    wheelyard("yank", "--package=demo", "--version=1.1", "--reason", HOSTILE, "--store", store.root).ok()
    with serving(folder / "www") as url:
        yield f"{url}/it's%20(here)"


def options(page, name):
    return page.locator(f"select[name={name}] option:not([disabled])").all_text_contents()


def copied(page, what="command"):
    page.locator(f"[data-copies={what}]").click()
    return page.evaluate("navigator.clipboard.readText()")


def test_the_picker_offers_only_what_exists_and_keeps_its_choice_in_the_url(page, site):
    page.goto(f"{site}/")
    expect(page.locator("#command")).to_contain_text("cu130/torch2.11")
    assert [options(page, name) for name in ("torch", "cuda", "version")] == [
        ["2.11", "2.9"],
        ["13.0", "12.8"],
        ["1.0"],
    ]
    assert not any("V100" in name for name in options(page, "gpu"))
    page.get_by_label("GPU").select_option("RTX 40 series")
    expect(page.locator("#command")).to_contain_text("cu128/torch2.9")
    assert (options(page, "torch"), options(page, "python")) == (["2.9"], ["3.10"])

    page.get_by_label("Package").first.select_option("other")
    page.get_by_text("Dockerfile").click()
    expect(page.locator("#command")).to_contain_text("other==3.0")
    text = page.locator("#command").text_content()
    assert text.startswith("FROM python:3.10-slim\n")
    assert "torch2.9" in text
    page.goto(page.url)
    expect(page.locator("#command")).to_have_text(text)


def test_it_works_by_keyboard(page, site):
    page.goto(f"{site}/?package=demo")
    expect(page.locator("#command")).to_contain_text("torch2.11")
    for key in ["Tab"] * 4 + ["ArrowDown"] + ["Tab"] * 5 + ["ArrowRight"] + ["Tab"] * 3 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.locator("[data-copies=command]")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").startswith("uv pip install demo==1.0 ")
    assert "torch=2.9" in page.url


def test_it_is_readable_without_javascript(browser, site):
    page = browser.new_context(java_script_enabled=False).new_page()
    page.goto(f"{site}/")
    expect(page.locator("#picker")).to_be_hidden()
    assert "ADDRESS/$CHANNEL/simple/" in page.locator("noscript pre").first.inner_text()
    page.locator(".tiles a").first.click()
    assert page.locator(".grid a").all_text_contents() == ["yanked", "built", "built", "failed", "built"]
    page.context.close()


def test_a_packages_page_shows_each_wheel_and_keeps_text_as_text(page, site):
    page.goto(f"{site}/packages/demo.html")
    page.locator(".grid a.yanked").click()
    expect(page.locator("details[open]")).to_contain_text(HOSTILE)
    expect(page.locator("details[open]")).to_contain_text("GPU targets9.0")
    expect(page.locator(".failure")).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("path", ["", "packages/demo.html", "cu130/torch2.11/"])
def test_no_page_is_wider_than_a_phone(page, site, path):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{site}/{path}", wait_until="networkidle")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.fixture
def shell():
    """With a main index that has a newer sdist and a newer torch, and a stand-in for PyTorch's."""
    with FakeIndex() as index:
        index.add("demo-2.0.tar.gz", sdist_bytes("demo-2.0", {"setup.py": "raise SystemExit"}))
        for version, cuda, folder in [
            ("2.11.0", "13.0", "simple"),
            ("2.11.1", "13.0", "simple"),
            ("2.11.1+cu128", "12.8", "whl/cu128"),
        ]:
            index.add(f"torch-{version}-py3-none-any.whl", torch_wheel(version, cuda).read_bytes(), folder=folder)
        Path("bin").mkdir()
        Path("bin/uv").symlink_to(find_uv_bin())

        def shell(text, file=None):
            text = text.replace(known_platforms().torch_index, f"{index.root}/whl")
            if file:
                Path(file).write_text(text)
                text = text.partition("Install with: ")[2].partition("\n")[0] or "uv sync --active"
            env = main_index_variables(index.url) | {"UV_PYTHON_DOWNLOADS": "never"}
            ran = run("sh", "-c", f'. env/bin/activate; PATH="$PATH:$PWD/bin"; {text}', env=env)
            assert not [path for path, _ in index.requests if path.endswith(".tar.gz")]
            return ran

        yield shell


FILES = {"requirements": "requirements.txt", "pyproject": "pyproject.toml"}


def text_for(page, site, query):
    page.goto(f"{site}/?package=demo&torch=2.11&{query}")
    expect(page.locator("#command")).to_contain_text("demo==1.0")
    return copied(page)


@pytest.mark.parametrize("tool", ["pip", "uv", "requirements", "auto"])
def test_a_copied_command_installs_the_wheel_and_leaves_torch_alone(page, site, shell, tool):
    text = text_for(page, site, f"cuda=13.0&tool={tool}")
    text = copied(page, "auto") if tool == "auto" else text
    make_environment("env", torch_wheel("2.11.0", "13.0", shown="2.11.0+cu130"), pip=True)
    shell(text, FILES.get(tool)).ok()
    assert versions_in("env") == ["demo-1.0+cu130torch2.11", "torch-2.11.0"]


@pytest.mark.parametrize("tool", ["pip", "uv", "requirements", "pip&new=on", "uv&new=on"])
def test_beside_another_torch_it_changes_nothing(page, site, shell, tool):
    make_environment("env", torch_wheel("2.8.0", "12.8"), pip=True)
    assert shell(text_for(page, site, f"cuda=12.8&tool={tool}"), FILES.get(tool)).status != 0
    assert versions_in("env") == ["torch-2.8.0"]


@pytest.mark.parametrize("tool", ["pip", "uv", "requirements", "pyproject", "docker"])
def test_a_new_environment_gets_the_channels_torch(page, site, shell, tool):
    text = text_for(page, site, f"cuda=12.8&tool={tool}&new=on")
    if tool == "docker":
        assert text.startswith(f"FROM python:3.{sys.version_info.minor}-slim\n")
        text = " && ".join(line.removeprefix("RUN ") for line in text.splitlines() if line.startswith("RUN "))
    make_environment("env", pip=tool != "pyproject")
    shell(text, FILES.get(tool)).ok()
    assert versions_in("env") == ["demo-1.0+cu128torch2.11", "torch-2.11.1+cu128"]


def test_with_ten_thousand_wheels_the_home_page_loads_under_200_kb(page, tmp_path):
    store = FolderStore(tmp_path / "large")
    fill_with_records(store, 10_000)
    publisher_for(store.root).pages.update()
    responses = []
    page.on("response", responses.append)
    with serving(store.root) as url:
        page.goto(url)
        expect(page.locator("#command")).to_contain_text("pip install")
        assert sum(len(response.body()) for response in responses) < 200_000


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
        for text in ("#command", "#auto"):
            expect(page.locator(text)).to_contain_text(" --trusted-host wheels.test $(")
