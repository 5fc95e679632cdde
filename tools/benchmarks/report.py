#!/usr/bin/env python3
"""Times `shardplan report` on plan files, and how long headless Chromium takes to draw and search each page."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

RUNS = 7
# The second frame starts once the first, with its charts, has been drawn.
AFTER_A_FRAME = "await new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)));"
OPEN = f"async () => {{ {AFTER_A_FRAME} return performance.now(); }}"
SEARCH = f"""async () => {{
    const start = performance.now(), input = document.querySelector("[type=search]");
    input.value = "e";
    input.dispatchEvent(new Event("input"));
    {AFTER_A_FRAME}
    return performance.now() - start;
}}"""


def measure(command: Path, plan: Path, file: Path, browser: Browser) -> tuple[float, ...]:
    """Milliseconds to write the page, to open it in a new tab, of CPU for that, and to show a first search."""
    start = time.perf_counter()
    subprocess.run([command, "report", plan, "-o", file], check=True)
    written = 1000 * (time.perf_counter() - start)
    with browser.new_page() as page:
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable")
        page.goto(file.as_uri())
        opened = page.evaluate(OPEN)
        metrics = {one["name"]: one["value"] for one in tools.send("Performance.getMetrics")["metrics"]}
        return written, opened, 1000 * metrics["ProcessTime"], page.evaluate(SEARCH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plans", nargs="+", type=Path)
    parser.add_argument("--command", type=Path, default=Path("build/shardplan"))
    arguments = parser.parse_args()
    print(
        "| plan | page | command | opening | the tab's CPU | first search |\n| --- | --- | --- | --- | --- | --- |"
    )
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        browser = playwright.chromium.launch(executable_path="/usr/bin/chromium")
        file = Path(folder) / "report.html"
        for plan in arguments.plans:
            runs = [measure(arguments.command, plan, file, browser) for _ in range(RUNS)]
            best = " | ".join(f"{min(times):.0f} ms" for times in zip(*runs, strict=True))
            print(f"| {plan.stem} | {file.stat().st_size / 2**20:.2f} MiB | {best} |")


if __name__ == "__main__":
    main()
