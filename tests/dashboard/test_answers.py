"""What the pages and the report say of a made-up fleet, in Chromium, and that the CLI says the same."""

import csv
import json
from contextlib import closing
from dataclasses import replace

import pytest
from streamlit.dataframe_util import convert_arrow_bytes_to_pandas_df
from streamlit.testing.v1 import AppTest
from support.browser import chart, choices_in_url, choose, downloaded, grid, serving, settled, sort_descending, visit
from support.commands import SAMPLES, kernelfleet, rows
from support.fixtures import machine, timed
from support.histories import day, load, nightly
from support.made_up_fleet import MACHINES, TRAP, made_up_fleet, result

from kernelfleet.kernels.dispatch import Op, load_policy
from kernelfleet.kernels.suite.dispatch import shapes
from kernelfleet.orchestrator.formats.text import span, times
from kernelfleet.orchestrator.model.transfer import Incoming
from kernelfleet.orchestrator.services import machines
from kernelfleet.orchestrator.services.database import connect
from kernelfleet.orchestrator.store import annotations
from kernelfleet.workers.model.records import Result

pytestmark = pytest.mark.slow

THREE = ["arm-1", "epyc-1", "gpu-1"]


def filled(location):
    made_up_fleet(location)
    with connect(location) as database:
        machines.set_price(database, "arm-1", 0.2)
        machines.set_price(database, "gpu-1", 4)
    return location


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    return filled(str(tmp_path_factory.mktemp("fleet") / "fleet.db"))


@pytest.fixture(scope="module")
def server(db):
    with serving(db) as process:
        yield process


def test_fleet_opens_on_what_needs_attention_and_each_is_a_link(page, server):
    assert "Needs attention: 2 open regressions, 1 failing variant, 1 sick host and 1 missing host." in visit(
        page, server, ""
    )
    arrivals = {
        "norm[n=2]/v": "longer since 2019-01-11",
        "scan/v": "It has been failing since 2019-01-26",
        "epyc-4": "epyc-4 is 1.40× slower than its",
        "gone": "Run 26 is complete",
    }
    addresses = {label: page.get_by_role("link", name=label, exact=True).get_attribute("href") for label in arrivals}
    for label, words in arrivals.items():
        page.goto(f"{server.url}/{addresses[label]}")
        assert words in settled(page)


def test_a_name_that_is_not_there_gets_a_message(page, server):
    text = visit(page, server, "machines", machine=["arm-1", TRAP], baseline="nowhere")
    assert f"The link asks for {TRAP} under “Machines”, which is not there." in text
    assert "The link asks for nowhere under “Baseline”" in text
    assert "there is no run '99'" in visit(page, server, "runs", run=99)


def test_back_restores_the_choices(page, server):
    visit(page, server, "kernels", benchmark="gemm")
    choose(page, "Machine", "gpu-1")
    choose(page, "Run", "29")
    page.get_by_role("link", name="Runs").click()
    page.wait_for_url("**/runs?run=31*")
    settled(page)
    for run, machine_name in (("29", "gpu-1"), ("30", "gpu-1"), ("31", "arm-1")):
        page.go_back()
        page.wait_for_function(
            "wanted => [...document.querySelectorAll('[role=combobox]')].slice(1, 3).map(b => b.value) == wanted",
            arg=f"{machine_name},{run}",
        )
        settled(page)
        assert choices_in_url(page)["run"] == [run]


def test_times_sort_as_numbers(page, server):
    visit(page, server, "kernels", benchmark="gemm", machine="epyc-1")
    before = [float(row["time"]) for row in grid(page, -1)]
    sort_descending(page, "time", -1)
    after = [float(row["time"]) for row in grid(page, -1)]
    assert after == sorted(before, reverse=True)
    assert after[-1] < 1e3 and after[0] > 1e6, "the times must span several units"


def test_the_default_baseline_shares_the_most_cases_and_what_it_lacks_is_said(page, server):
    assert "Each machine's speed over that of epyc-1" in visit(page, server, "machines", machine=THREE)
    text = visit(page, server, "machines", machine=THREE, benchmark="dispatch_matmul", baseline="arm-1")
    assert f"the baseline, arm-1, has no time for {len(shapes.cases(Op.MATMUL))} cases" in text


def test_the_roofline_has_the_tables_shares_and_labelled_lines(page, server):
    visit(page, server, "machines", machine=["epyc-1", "arm-1"], benchmark="gemm", roofline="epyc-1")
    [row] = [row for row in grid(page) if (row["case"], row["machine"]) == ("gemm[n=1]", "epyc-1")]
    roofline = chart(page, -1)
    for label in ("L1 190 GB/s", "L2 95 GB/s", "memory 20 GB/s", "f32 peak 96 GFLOP/s"):
        assert label in roofline.text_content()
    roofline.locator("path[aria-label*='gemm[n=1]'][aria-roledescription=point]").hover(force=True)
    assert f"{float(row['share']):.0%} of {row['of the ceiling']}" in page.locator("#vg-tooltip-element").text_content()


def test_the_heat_map_tells_large_ratios_apart(page, server):
    visit(page, server, "machines", machine=["epyc-1", "gpu-1"], benchmark="dispatch_matmul", baseline="epyc-1")
    cells = chart(page, 0).locator("path[aria-label*='machine: gpu-1'][aria-roledescription='rect mark']").all()
    assert len({cell.get_attribute("fill") for cell in cells}) > 10


def test_a_tie_names_both_machines_and_a_side_branch_is_a_choice(page, server):
    text = visit(page, server, "machines", machine=["epyc-2", "epyc-3"], benchmark="gemm")
    assert "epyc-2 and epyc-3 tie for first on 3 of 3 cases." in text
    assert "left out 1 result on other branches" in text
    visit(page, server, "machines", machine=["arm-1", "epyc-3"], benchmark="gemm")
    assert "arm-1 and epyc-3 tie for first of 2" in choose(page, "Branch", "faster-gemm")


def test_a_program_has_its_rate_and_its_price(page, server):
    text = visit(page, server, "machines", machine=["arm-1", "gpu-1"], benchmark="tg")
    assert "arm-1 is the best value" in text
    [first, _] = grid(page)
    assert first["counting"] == "tokens"
    assert float(first["per second"]) == pytest.approx(128 / 6, rel=0.02)


def test_kernels_shows_the_newest_run_though_it_failed(page, server):
    text = visit(page, server, "kernels", benchmark="scan")
    assert choices_in_url(page)["run"] == ["30"]
    assert f"scan[n=1]/v is crashed: SIGSEGV {TRAP}" in text


def test_kernels_says_which_device_is_meant(page, server):
    text = visit(page, server, "kernels", benchmark="gemm", machine="gpu-1")
    assert "On the CPU, simd is the fastest" in text
    assert "On cuda:0 (Made-up 80GB), 3 cases timed" in text
    assert "cuda:0 beats the CPU on 2 of 3 cases" in text
    assert {row["share"] for row in grid(page, -1) if "cuda" in row["variant"]} == {""}, (
        "the CPU's ceiling is not the GPU's"
    )


def test_dispatch_says_whether_one_table_is_enough(page, server):
    text = visit(page, server, "dispatch")
    assert "One table is not enough for these 3 machines." in text
    assert "softmax: simd → threads" in text
    assert "One table is enough for these 2 machines" in visit(page, server, "dispatch", machine=["epyc-1", "gpu-1"])


def test_a_partial_table_has_its_warning_and_its_download(page, server, db):
    text = visit(page, server, "dispatch", machine="arm-1")
    file = downloaded(page, "Download JSON")
    assert file.suggested_filename == "dispatch-arm-1.json"
    assert list(load_policy(file.path()).ops) == [Op.SOFTMAX, Op.COPY]
    assert kernelfleet("dispatch", "export", "--machine", "arm-1", "--db", db).stderr.strip() in text


def test_history_gives_each_finding_as_regressions_does(page, server):
    visit(page, server, "history")
    by_series = {row["largest in"]: row for row in grid(page)}
    partly_recovered, on_two_days = by_series["norm[n=2]/v"], by_series["copy_in[n=1]/v"]
    assert partly_recovered["status"] == "open"
    assert on_two_days["since"] == "2019-01-19"
    page.goto(f"{server.url}/{partly_recovered['']}")
    assert "longer since 2019-01-11" in settled(page), "and not the later speed-up"
    assert "longer since 2019-01-22" in visit(page, server, "history", benchmark="copy_in", machine="epyc-2")


def test_history_marks_failures_and_new_definitions(page, server):
    assert "5 results failed, the last on 2019-01-30." in visit(page, server, "history", benchmark="scan")
    assert chart(page, 0).locator("path[aria-label*='failure: crashed']").count() == 5
    assert "Times before 2019-01-16 do not compare" in visit(page, server, "history", benchmark="sort")
    assert "new definition" in chart(page, 0).text_content()


def test_history_compares_commits_on_all_machines(page, server):
    visit(page, server, "history")
    choose(page, "Base", "commit c0029 on main, first measured 2019-01-30")
    choose(page, "Head", "commit c0028")
    compared = csv.DictReader(downloaded(page, "Download", -1).path().read_text().splitlines())
    assert {row["machine"] for row in compared} == set(MACHINES) - {"gone"}
    assert "there is no run or commit" in visit(page, server, "history", base="c0009", head="nothing")


def test_each_page_agrees_with_the_cli(page, postgres):
    location = postgres.new_database()  # The other tests have SQLite.

    def cli(*words):
        return kernelfleet(*words, "--format", "csv", "--db", location)

    def csv_on_page(place=0):
        return sorted(downloaded(page, "Download", place).path().read_text().splitlines())

    def lines(done):
        return sorted(done.stdout.splitlines())

    with serving(filled(location)) as server:
        text, outliers = visit(page, server, ""), cli("outliers")
        assert set(csv_on_page()) <= set(lines(outliers))
        assert outliers.stderr.splitlines()[-1] in text
        assert cli("machines").stderr.strip().replace(" is missing", "") in text

        text = visit(page, server, "machines", machine=THREE, baseline="arm-1")
        fastest = cli("fastest", "--baseline", "arm-1", *(f"--machine={name}" for name in THREE))
        assert csv_on_page() == lines(fastest)
        assert all(line in text for line in fastest.stderr.splitlines())

        visit(page, server, "kernels", benchmark="gemm", machine="gpu-1", run=29)
        stored = rows("results", "--run", 29, "-k", "gemm[n=3]", "--db", location)
        shown = [float(row["time"]) for row in grid(page, -1) if row["case"] == "n=3"]
        assert shown == [row["median_ns"] for row in stored if row["machine"] == "gpu-1"]
        text = visit(page, server, "kernels", benchmark="axpy")
        [won] = grid(page)
        assert "numpy is the fastest" in text
        assert won["timed from"] == "Python"
        time, rival_time = (span(float(won[title])) for title in ("time", "its time"))
        line = f"axpy[n=1] {won['winner']} {time}* {times(float(won['lead']))} {won['over']} {rival_time}"
        summary = kernelfleet("results", "--run", 30, "--summary", "--db", location).stdout
        assert f"{line} {won['remarks']}" in " ".join(summary.split())

        text, transfers = visit(page, server, "dispatch"), cli("dispatch", "compare")
        assert set(csv_on_page()) < set(lines(transfers))
        assert transfers.stderr.strip() in text
        assert kernelfleet("dispatch", "report", "--machine", "arm-1", "--db", location).stdout.splitlines()[1] in text

        text = visit(page, server, "history", base="c0009", head="c0010")
        regressions = cli("regressions", "--all")
        assert csv_on_page() == [line for line in lines(regressions) if ",faster," not in line]
        assert regressions.stderr.splitlines()[-1] in text
        assert csv_on_page(-1) == lines(cli("compare", "c0009", "c0010"))

        tuned = cli("tune", SAMPLES / "spin.py", "-k", "n=1", "--time", 1, "--budget", 0.01)
        visit(page, server, "tuning")
        assert csv_on_page() == lines(tuned)

        newest = rows("runs", "--limit", 1, "--db", location)[0]
        assert f"Run {newest['run']} is {newest['status']} on 1 machine: {newest['ok']} ok." in visit(
            page, server, "runs"
        )


def test_a_percentage_is_rounded_as_the_cli_rounds_it():
    def page():
        from kernelfleet.dashboard.drawing import show
        from kernelfleet.orchestrator.formats.text import percent, span
        from kernelfleet.orchestrator.panels.blocks import Column, Table

        columns = [Column("share", "share", percent), Column("time", "ns", span)]
        show(Table("t", [{"share": 0.8575, "ns": 1500}, {"share": None, "ns": 2}], columns))

    [table] = AppTest.from_function(page, default_timeout=60).run().dataframe
    shown = convert_arrow_bytes_to_pandas_df(table.proto.arrow_data.styler.display_values)
    assert shown.values.tolist() == [["86%", "1.50 µs"], ["", "2.00 ns"]]


def test_an_open_page_follows_edits_and_a_copied_link_keeps_its_view(page, browser, tmp_path):
    db = load(tmp_path / "h.db", nightly(20, lambda night, name, case: 130 if night >= 12 else 100, ["m", "n"]))
    [finding] = {row["finding"] for row in rows("regressions", "--db", db, code=1)}
    with serving(db) as server, closing(browser.new_page()) as colleague:
        assert "1 open finding." in visit(page, server, "history")
        with connect(db) as database:
            annotations.set_culprit(database, finding, "c0012")
        page.get_by_text("bisected to commit c0012").wait_for()
        rows("regressions", "--ack", finding, "--note", "meant", "--db", db)
        page.get_by_text("0 open findings.").wait_for()

        visit(page, server, "kernels")
        link = page.url
        newer = [result("op", {"n": 0}, "v", name, 50, measured_at=day(20)) for name in ("a", "m")]
        load(db, [Incoming({"uid": "newer", "started_at": day(20)}, {name: machine(name) for name in "am"}, newer)])
        page.wait_for_url("**/*machine=a&run=21*")
        colleague.goto(link)
        settled(colleague)
        assert [box.input_value() for box in colleague.get_by_role("combobox").all()[:3]] == ["op", "m", "20"]
        rows("runs", "exclude", 21, "--db", db)
        page.wait_for_url("**/*machine=m&run=20*")


def test_unknown_hardware_a_size_that_fails_and_more_than_500_runs(page, tmp_path):
    def night(index):
        hosts = {name: machine(name, cpu=None) for name in "abcd"} if index == 510 else {"a": machine("a", cpu=None)}
        timed = [result("op", {"n": 1}, "v", name, 300 if name == "d" else 100) for name in hosts]
        failed = [Result("a", "op", {"n": 2}, "v", "timeout", "it took over 60 s")] if index == 510 else []
        stamped = [replace(one, measured_at=day(index)) for one in timed + failed]
        return Incoming({"uid": str(index), "started_at": day(index)}, hosts, stamped)

    with serving(load(tmp_path / "h.db", map(night, range(511)))) as server:
        text = visit(page, server, "")
        assert "sick host" not in text
        assert "a host has twins only if its CPU and its number of cores are known" in text
        assert "op[n=2]/v is timeout: it took over 60 s" in visit(page, server, "kernels", p_n=2)
        assert "Run 1 is complete" in visit(page, server, "runs", run=1)
        choose(page, "Runs shown", "501 to 511")
        assert grid(page, -1)[0]["run"] == "11"


def test_machines_with_no_case_in_common_and_a_lead_that_its_times_do_not_explain(page, tmp_path):
    # The host was slow for the only rounds that the peer ran.
    uneven = [timed("a", [20] * 6 + [10] * 20, "m"), timed("peer", [40] * 6, "m", role="peer")]
    results = [replace(one, measured_at=day(0)) for one in (*uneven, result("other", {}, "v", "n", 50))]
    run = Incoming({"uid": "only", "started_at": day(0)}, {name: machine(name) for name in "mn"}, results)
    with serving(load(tmp_path / "h.db", [run])) as server:
        text = visit(page, server, "machines", machine=["m", "n"])
        assert "These machines have no case in common" in text and "no second machine" not in text
        visit(page, server, "kernels", benchmark="op", machine="m")
        [won] = grid(page)
        assert "lead" not in won and "the lead is 2.00× to 4.00×" in won["remarks"]


def test_the_report_opens_with_no_server_and_keeps_users_text_as_text(page, db, tmp_path):
    assert kernelfleet("report", "-o", tmp_path / "r.html", "--db", db).returncode == 0
    page.goto((tmp_path / "r.html").as_uri())
    text = page.text_content("body")
    assert page.locator("h2").all_text_contents() == [
        "Summary",
        "Machines compared",
        "Dispatch choices",
        "Open findings",
    ]
    assert "One table is not enough" in text
    assert "3 open findings." in text
    assert f"kernel 6.1 → {TRAP}" in text
    assert page.locator("script, img, a").count() == 0
    assert page.locator("svg").count() > 10
    assert "It needs none: simd is the fastest on every case and machine." in text
    [best] = json.loads(
        kernelfleet("fastest", "-k", "gemm[n=1]", "--machine", "epyc-1", "--format", "json", "--db", db).stdout
    )
    assert (
        f"{best['ceiling_share']:.0%}"
        in page.locator("tr", has_text="gemm[n=1]").filter(has_text="epyc-1").last.text_content()
    )


def test_the_report_takes_the_usual_filters(db, tmp_path):
    narrowed = kernelfleet("report", "--machine", "arm-1", "--benchmark", "norm", "--db", db).stdout
    assert "1 open finding." in narrowed
    assert "epyc" not in narrowed
    assert "gemm" not in narrowed
    empty = kernelfleet("report", "-o", tmp_path / "r.html", "--until", "2001-01-01", "--db", db)
    assert empty.returncode == 2
    assert "there is nothing to report" in empty.stderr
    assert not (tmp_path / "r.html").exists()
