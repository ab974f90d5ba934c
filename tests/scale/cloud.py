"""The commands and the pages on Spare Cores' 1,740 cloud servers, and the commands on a multiple of them.

    python tests/scale/cloud.py FOLDER [--times 10] [--pages]

The database, and with --pages a screenshot of each page in a wide and a narrow window, are kept in FOLDER. The prices
are made up.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.browser import chromium, serving, settled
from support.cloud import real_cloud
from support.commands import KERNELFLEET

TITLES = ("Machines", "Kernels", "Dispatch", "Tuning", "History", "Runs", "Fleet")


def timed(*arguments):
    start = time.perf_counter()
    process = subprocess.Popen([*KERNELFLEET, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    cpu, mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    code = os.waitstatus_to_exitcode(status)
    print(
        f"{arguments[0]}: {time.perf_counter() - start:.1f} s, {cpu:.1f} s of CPU, {mb:.0f} MB, exit {code}", flush=True
    )


def write_files(folder, times):
    folder.mkdir()
    rng, prices = random.Random(0), ["machine,price_per_hour"]
    for file in sorted(real_cloud(folder).iterdir()):
        first = json.loads(file.read_text().splitlines()[0])
        price = 0.05 * first["n_threads"] + 2 * len(list(filter(None, first["gpu_info"].split(","))))
        for copy in range(times):
            name = f"{file.stem}-{copy}" if copy else file.stem
            prices.append(f"{name},{price * rng.uniform(0.7, 1.4):.3f}")
            if copy:
                (folder / f"{name}.jsonl").hardlink_to(file)
    (folder / "prices.csv").write_text("\n".join(prices))


def tour():
    with serving("kernelfleet.db") as server, chromium(viewport={"width": 1366, "height": 1500}) as browser:
        page = browser.new_page()
        page.goto(server.url)
        settled(page, analysed=False)
        for when in ("first visit", "later"):
            taken = []
            for title in TITLES:
                start = time.perf_counter()
                page.get_by_role("link", name=title).click()
                page.get_by_role("heading", name=title, exact=True).wait_for()
                settled(page, analysed=False)
                taken.append(f"{title} {time.perf_counter() - start:.1f} s")
            print(f"{when}: {', '.join(taken)}", flush=True)
            settled(page)
        for width in (1366, 390):
            page.set_viewport_size({"width": width, "height": 1500 if width > 1000 else 2200})
            for title in TITLES:
                page.goto(f"{server.url}/{'' if title == 'Fleet' else title.lower()}")
                settled(page)
                page.screenshot(path=f"{title}-{width}.png")
            page.goto(Path("report.html").resolve().as_uri())
            page.screenshot(path=f"report-{width}.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--times", type=int, default=1)
    parser.add_argument("--pages", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    os.chdir(options.folder)
    if not Path("kernelfleet.db").exists():
        write_files(Path("servers"), options.times)
        timed("import", "servers", "--machine-from", "file")
    for arguments in (["fastest"], ["history"], ["outliers"], ["report", "-o", "report.html"]):
        timed(*arguments)
    if options.pages:
        tour()


if __name__ == "__main__":
    main()
