"""How long each page takes to draw in Chromium, and the server's peak memory with its analyses.

Usage: dashboard.py DB [FOLDER], on a database that history.py has filled. It first adds a made-up dispatch run for
each machine, and a short real run of ``tune``. With a folder, it saves screenshots there.
"""

import sys
import threading
import time
from contextlib import suppress

import psutil
from support.browser import chromium, serving, settled
from support.commands import ROOT, rows
from support.dispatch_results import CPU, modelled
from support.histories import day, load

from kernelfleet.orchestrator.model.transfer import Incoming
from kernelfleet.orchestrator.services import policies
from kernelfleet.orchestrator.services.tuning_results import tuning_runs
from kernelfleet.orchestrator.store import open_database
from kernelfleet.orchestrator.store.machines import list_machines

TITLES = ("Machines", "Kernels", "Dispatch", "Tuning", "History", "Runs", "Fleet")
peak = 0


def watch(process):
    global peak
    while process.is_running():
        with suppress(psutil.Error):
            peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
        time.sleep(0.25)


def tour(page, when, analysed):
    taken = []
    for title in TITLES:
        start = time.perf_counter()
        page.get_by_role("link", name=title).click()
        page.get_by_role("heading", name=title, exact=True).wait_for()
        settled(page, analysed)
        taken.append(f"{title} {time.perf_counter() - start:.1f} s")
        if analysed and len(sys.argv) > 2:
            page.screenshot(path=f"{sys.argv[2]}/{title}.png")
    print(f"{when}: {', '.join(taken)}", flush=True)


with open_database(sys.argv[1]) as database:
    machines = {} if policies.measured_machines(database) else {m.name: m for m, _ in list_machines(database)}
    is_tuned = bool(tuning_runs(database))
if not is_tuned:
    rows("tune", ROOT / "examples/rms.py", "--time", 10, "--db", sys.argv[1])
run = {"uid": "dispatch", "started_at": day(0)}
load(sys.argv[1], (Incoming(run, {name: machine}, modelled(CPU, name)) for name, machine in machines.items()))

with serving(sys.argv[1]) as server, chromium(viewport={"width": 1280, "height": 1400}) as browser:
    threading.Thread(target=watch, args=[psutil.Process(server.pid)], daemon=True).start()
    page, began = browser.new_page(), time.perf_counter()
    page.goto(server.url)
    settled(page, analysed=False)
    print(f"the first page, with the browser's and the server's start: {time.perf_counter() - began:.1f} s")
    tour(page, "while the history is analysed", analysed=False)
    settled(page)
    page.get_by_role("link", name="Dispatch").click()
    page.get_by_role("heading", name="What if").wait_for()
    settled(page)
    print(f"the analyses are in after {time.perf_counter() - began:.0f} s")
    tour(page, "after that", analysed=True)
    print(f"peak memory: {peak >> 20} MiB")
