"""The pages of `shardplan report` and `shardplan redistribute -o`, in headless Chromium."""

import json
import re
from itertools import pairwise

import onnx
import pytest
from playwright.sync_api import expect, sync_playwright

LAYERS = 24
TRAIN = ("--train", "--loss", "mse")
UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "µs": 1e-6, "ms": 1e-3, "s": 1}
HOSTILE = [
    "</script><script>document.title='hacked'</script>",
    "<!--<script>",
    '"><img src=x onerror="document.title=`hacked`">',
    "__proto__",
    "constructor",
    "{data} {script} $& \\u003c &lt; ' \u2028 \u202e",
    "long" * 200,
]


def stack(layers, width=512):
    nodes, parameters = [], {}
    for i in range(layers):
        up, down = f"layers.{i}.up", f"layers.{i}.down"
        parameters |= {up: {"shape": [width, 4 * width]}, down: {"shape": [4 * width, width]}}
        nodes += [
            {"op": "MatMul", "inputs": [f"x{i}", up], "outputs": [f"wide{i}"]},
            {"op": "Gelu", "inputs": [f"wide{i}"], "outputs": [f"active{i}"]},
            {"op": "MatMul", "inputs": [f"active{i}", down], "outputs": [f"change{i}"]},
            {"op": "Add", "inputs": [f"x{i}", f"change{i}"], "outputs": [f"x{i + 1}"]},
        ]
    inputs = {"x0": {"shape": [16384, width]}}
    return {"inputs": inputs, "parameters": parameters, "nodes": nodes, "outputs": [f"x{layers}"]}


def shows(text, value):
    """Whether the first figure in the text is the value, to its last digit."""
    whole, decimals, unit = re.search(r"(\d+)\.?(\d*) (\w+)", text).groups()
    return abs(float(f"{whole}.{decimals}") - value / UNITS[unit]) <= 0.5001 * 10 ** -len(decimals)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path="/usr/bin/chromium")


@pytest.fixture
def visit(browser):
    """Opens a page, and requires that it logs nothing and asks for nothing else."""
    faults = []
    page = browser.new_page()
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))

    def open_page(path, width=1280):
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def report(command, tmp_path_factory):
    """Plans a spec or a file, and gives its page and what `plan --json` prints."""

    def make(graph, *flags):
        folder = tmp_path_factory.mktemp("report")
        if isinstance(graph, dict):
            (folder / "graph.json").write_text(json.dumps(graph))
            graph = folder / "graph.json"
        done = command("plan", graph, *flags, "--json", "-o", folder / "graph.plan")
        path = folder / "graph.html"
        told = command("report", folder / "graph.plan", "-o", path, "--json")
        assert json.loads(told.stdout) == {"file": str(path), "bytes": path.stat().st_size}
        return path, json.loads(done.stdout)

    return make


@pytest.fixture(scope="module")
def plans(report, examples):
    mlp = examples / "mlp.json"
    return {
        "deep": report(stack(LAYERS), "--mesh", "dp=16", *TRAIN, "--recipe", "fsdp"),
        "recipes": report(mlp, "--devices", 8, *TRAIN, "--memory", "20MiB", "--explain", "up"),
        "microbatches": report(mlp, "--mesh", "dp=4", *TRAIN, "--accumulate", 3),
        "inference": report(examples / "kmeans.json"),
        "alone": report(mlp, "--devices", 1),
    }


def scrolls_sideways(page):
    return page.evaluate(
        "[document.documentElement, ...document.querySelectorAll('section, dialog')]"
        ".some(one => one.scrollWidth > one.clientWidth)"
    )


def open_all(page):
    page.evaluate("document.querySelectorAll('details:not([open]) summary').forEach(one => one.click())")


@pytest.mark.parametrize("name", ["deep", "recipes", "microbatches", "inference", "alone"])
def test_figures_are_the_plans_and_fit_a_narrow_screen(visit, plans, name):
    path, plan = plans[name]
    page = visit(path, width=360)
    assert page.inner_text("h1").startswith("It fits")
    assert shows(page.inner_text("#step .figure"), plan["step_seconds"])
    assert shows(page.inner_text("#peak .figure"), plan["peak_bytes"])
    assert shows(page.inner_text("#peak dd:last-child"), plan["memory_limit"])
    assert shows(page.inner_text("#received .figure"), plan["received_bytes"])
    assert f"in {plan['collectives']} collective" in page.inner_text("#received")
    assert float(page.inner_text("#gap .figure")[:-1]) == pytest.approx(100 * plan["gap"], rel=0.05)
    for kind, size in plan["memory"].items():
        if size > 0:
            key = page.locator("#memory .legend > span", has_text=kind.replace("_", " "))
            assert shows(key.inner_text(), size)

    data = json.loads(page.text_content("#data"))
    assert max(map(sum, zip(*data["memory"]["series"], strict=True))) == plan["peak_bytes"]
    assert sum(size for _, _, size in data["memory"]["live"]) == plan["peak_bytes"]
    assert sum(one["bytes"] for one in data["collectives"]) == plan["received_bytes"]
    open_all(page)
    assert not scrolls_sideways(page)


def test_recipes_and_explanations(visit, plans):
    path, plan = plans["recipes"]
    page = visit(path)
    rows = [row.split("\t") for row in page.locator(".recipes tbody tr").all_inner_texts()[1:]]
    assert {recipe["fits"] for recipe in plan["recipes"]} == {True, False}
    for row, recipe in zip(rows, plan["recipes"], strict=True):
        name, _, seconds, ratio, peak, fits, mesh, _ = (cell.strip() for cell in row)
        assert (name, ratio, mesh) == (recipe["name"], f"{recipe['ratio']:.2f}\u00d7", recipe["mesh"])
        assert shows(seconds, recipe["step_seconds"]) and shows(peak, recipe["peak_bytes"])
        assert (fits == "fits") == recipe["fits"]
    best = min((one for one in plan["recipes"] if one["fits"]), key=lambda one: one["ratio"])
    assert f"as fast as {best['name']}," in page.inner_text("#against")
    listed = page.locator(".explanation tbody td:first-child").all_inner_texts()
    assert listed == [one["name"] for one in plan["explanations"][0]["alternatives"]]


def test_layers_fold_and_open_by_keyboard(visit, plans):
    page = visit(plans["deep"][0])
    expect(page.locator("#layers .row.op")).to_have_count(0)
    expect(page.locator("#layers .row.tensor")).to_have_count(2)
    assert page.locator("#layers details").count() < 20
    group = page.locator("#layers details", has_text="alike").first
    group.locator("summary").press("Enter")
    group.locator("select").select_option("7")
    expect(group).to_contain_text("layers.7.up")
    expect(group).not_to_contain_text("layers.8.up")


def test_search_finds_a_folded_tensor_and_draws_it(visit, plans):
    path, plan = plans["deep"]
    page = visit(path)
    page.keyboard.press("/")
    page.keyboard.type("LAYERS.17.down")
    expect(page.locator("#folded")).to_be_hidden()
    assert all("layers.17.down" in row for row in page.locator("#found .row").all_inner_texts())
    chips = page.locator("#found .row.tensor .chip")
    layouts = [plan["layouts"]["layers.17.down" + suffix] for suffix in ("", ":use", ":grad", ":state")]
    assert chips.all_inner_texts() == layouts

    chips.first.press("Enter")
    expect(page.locator("dialog svg")).to_have_attribute(
        "aria-label", f"{layouts[0]} of shape [2048,512] on dp=16"
    )
    page.locator("dialog .chip", has_text="[-,-]").click()
    assert page.locator("dialog .block title").all_text_contents() == ["ranks 0-15"]
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()

    page.fill("[type=search]", "reduce-scatter layers.3.")
    moves = [one for one in plan["redistributions"] if one["tensor"].startswith("layers.3.")]
    count = sum(step["kind"] == "reduce-scatter" for one in moves for step in one["steps"])
    assert page.locator("#found .row").count() == count > 0
    page.fill("[type=search]", "no such thing")
    expect(page.get_by_role("status")).to_have_text("0 results")
    page.fill("[type=search]", "")
    expect(page.locator("#folded")).to_be_visible()


def test_the_timeline_zooms_and_explains_a_wait(visit, plans):
    page = visit(plans["deep"][0])
    canvas, shown = page.locator("#timeline canvas"), page.locator("#timeline .range")
    pictures = "[...document.querySelectorAll('canvas')].map(one => one.toDataURL())"
    canvas.scroll_into_view_if_needed()
    whole = page.evaluate(pictures)
    canvas.press("+")
    assert shows(shown.inner_text(), plans["deep"][1]["step_seconds"] / 2)
    assert not set(page.evaluate(pictures)) & set(whole)
    canvas.press("0")
    assert page.evaluate(pictures) == whole

    box = canvas.bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 10)
    page.mouse.up()
    expect(shown).not_to_be_empty()
    canvas.press(".")
    expect(page.locator("#timeline .readout .chip").first).to_be_visible()

    page.get_by_role("button", name="Longest wait").click()
    expect(page.locator("#timeline .readout")).to_contain_text("Compute waits")
    page.get_by_role("button", name="Why?").click()
    expect(page.locator(".collective:focus")).to_contain_text("exposed")
    expect(page.locator(".collective:focus li")).to_have_count(3)


def test_reasons_name_the_pins(visit, report, examples):
    pins = ["--pin", "up=[-,tp]", "--pin", "down=[tp,-]", "--pin", "y=[-,-]", "--pin", "active=[-,tp]"]
    page = visit(report(examples / "mlp.json", "--mesh", "tp=8", *pins)[0])
    text = " ".join(page.locator(".collective").all_inner_texts())
    assert "because of the pin 'y=[-,-]'" in text and "the pin 'down=[tp,-]'" in text


def test_the_dark_theme_redraws(visit, plans):
    page = visit(plans["recipes"][0])
    look = "() => [getComputedStyle(document.body).color, document.querySelector('canvas').toDataURL()]"
    page.locator("canvas").first.scroll_into_view_if_needed()
    light = page.evaluate(look)
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(f"light => ({look})().every((one, i) => one !== light[i])", arg=light)


def test_names_stay_text(visit, report, tmp_path):
    names = [*HOSTILE, "broken ??"]
    helper = onnx.helper
    values = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [64, 64]) for name in names]
    nodes = [helper.make_node("MatMul", [a, a], [b], name=b) for a, b in pairwise(names)]
    model = helper.make_model(helper.make_graph(nodes, "g", values[:1], values[-1:]))
    file = tmp_path / "<b>&amp;.onnx"
    file.write_bytes(model.SerializeToString().replace(b"broken ??", b"broken \xff\xc0"))
    pins = [word for name in HOSTILE for word in ("--pin", f"{name}=[tp,-]")]
    page = visit(report(file, "--mesh", "tp=4", *pins)[0], width=360)

    open_all(page)
    assert set(page.locator("#layers .name").all_text_contents()) >= {*HOSTILE, "broken \ufffd\ufffd"}
    assert "<b>&amp;.onnx" in page.title()
    page.locator("#collectives button", has_text="Show more").click()
    assert all(f"the pin '{name}=[tp,-]'" in page.text_content("#collectives") for name in HOSTILE)
    assert not scrolls_sideways(page)
    for name in HOSTILE:
        page.fill("[type=search]", name)
        page.locator("#found .operand", has_text=name[:12]).first.locator(".chip").click()
        assert page.text_content("dialog .name") == name
        assert not scrolls_sideways(page)
        page.keyboard.press("Escape")
    assert page.locator("script").count() == 2 and page.locator("img").count() == 0


def test_a_redistribution_draws_each_step(visit, command, tmp_path):
    problem = ("--shape", "16,16,16", "--mesh", "x=4,y=2", "--from", "[y,-,-]+x", "--to", "[-,x.y,-]")
    plan = json.loads(command("redistribute", *problem, "--json", "-o", tmp_path / "steps.html").stdout)
    page = visit(tmp_path / "steps.html", width=360)
    assert page.locator(".kind").all_inner_texts() == [step["kind"] for step in plan["steps"]]
    labels = page.locator("svg").evaluate_all("all => all.map(one => one.ariaLabel.split(' ')[0])")
    assert labels == ["[y,-,-]+x", *(step["layout"] for step in plan["steps"])]
    assert shows(page.inner_text("#time .figure"), plan["seconds"])
    assert not scrolls_sideways(page)


def test_bad_use_writes_nothing(command, plans, examples, tmp_path):
    saved = plans["alone"][0].with_suffix(".plan").read_bytes()
    plan, link, cut, page = (tmp_path / name for name in ("a.plan", "link", "cut.plan", "a.html"))
    plan.write_bytes(saved)
    cut.write_bytes(saved[:-9])
    link.symlink_to(plan)
    assert "would overwrite the plan" in command("report", plan, "-o", link, status=2).stderr
    assert "not a plan file" in command("report", examples / "mlp.json", "-o", page, status=2).stderr
    assert "cut.plan" in command("report", cut, "-o", page, status=2).stderr
    assert "cannot write" in command("report", plan, "-o", tmp_path / "none" / "a.html", status=1).stderr
    assert sorted(tmp_path.iterdir()) == [plan, cut, link] and plan.read_bytes() == saved
