"""A report is sent alone to a colleague, who may print it or read it on a phone."""

import html
import json
import re
import shutil
import warnings
from itertools import combinations

import pytest
from typer.testing import CliRunner

from mirrorplane import InputError, Results, Scenario, load_scenario, read_results, run_experiment, run_sweep
from mirrorplane.cli import build
from mirrorplane.experiments.record import Event, Gap, Record
from mirrorplane.experiments.report import write_report
from mirrorplane.experiments.results.verdict import verdict
from mirrorplane.experiments.stored import redraw
from tests.controller.web.browser import chromium
from tests.mirrorplane.experiments.test_results import JOB, job, results_of, row
from tests.release.record import FILES
from tests.topo.live import CHECKOUT

FRENCH, JAPANESE, LONG = "entraînement précoce", "光スイッチ 構成", "sixty" * 12
AWKWARD = f"""
fabric: optical:4x3
steps: 3
repeats: 2
settings: {{planner: static, k: 7}}
jobs:
  - {{name: {FRENCH}, kind: ring, hosts: 4, announce: true}}
  - {{name: 学習, kind: pipeline, hosts: 4, after: {FRENCH}}}
traffic: [{{kind: udp, pairs: [h1 h2], load: 0.5, after_step: 1}}]
arms: {{{LONG}: {{fabric: leafspine}}, {JAPANESE}: , a: {{fabric: expander}}, b: {{settings: {{k: 2}}}}, c: , d: }}
"""

CUT_OFF = """() => [...document.querySelectorAll('body *')].filter((element) => {
    const box = element.getBoundingClientRect(), page = document.documentElement.clientWidth;
    const spills = element.matches('td, th, pre, p') && element.scrollWidth > element.clientWidth + 1;
    return box.left < 0 || box.right > page || spills || !element.checkVisibility();
}).map((element) => element.outerHTML.slice(0, 80))"""


BROKEN_WORDS = """() => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range(), broken = [];
    while (texts.nextNode()) {
        for (const word of texts.currentNode.data.matchAll(/(?<!\\p{L})\\p{L}{2,11}(?!\\p{L})/gu)) {
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            if (range.getClientRects().length > 1) broken.push(word[0]);
        }
    }
    return broken;
}"""


def overlap(a, b):
    return abs(a["x"] - b["x"]) < a["width"] and abs(a["y"] - b["y"]) < a["height"]


def save_files_of(report, folder):
    for name, text in re.findall(r'(?s)<pre data-file="(.*?)">(.*?)</pre>', report.read_text()):
        (folder / name).write_text(html.unescape(text))


def text_of(folder):
    page = (folder / "report.html").read_text().partition("</style>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    (folder / "own.yaml").write_text(AWKWARD)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")  # It would be a box in timeline.png.
        return run_experiment(folder / "own.yaml", folder, simulate=True, command="mirrorplane experiment own.yaml")


def test_it_opens_with_the_winner_and_keeps_unlike_things_apart(tmp_path):
    arms = {"ideal": {"background": False}, "static": {"steps": 4}, "reroute": {}, "radrl": {}}
    scenario = Scenario(jobs=[JOB], traffic=[{"kind": "tcp"}], steps=8, repeats=3, arms=arms)
    records = []
    for seed, noise in enumerate((0.99, 1, 1.01)):
        records += [job("ideal", [0.9] * 8, seed), job("static", [1, 1, 3, 3], seed, onset_s=2)]
        records += [job("reroute", [1, 1, *[2 * noise] * 6], seed, onset_s=2), job("radrl", [1] * 8, seed, onset_s=2)]
    write_report(results := Results(scenario, False, records), tmp_path)
    text = text_of(tmp_path)
    assert text.startswith(
        "Experiment radrl wins, with a median step of 1.00 s. "
        "radrl is 2.00 times as fast as reroute (2.00 s). That is sure: the 95% interval is 1.95 to 2.05."
    )
    assert "ideal (0.900 s) has no background traffic, so it is a reference" in text
    assert "static not comparable ran 4 steps, not 8" in text and "static never still slow after 6.00 s" in text
    assert {"Job time (s)": "ran 4 steps, not 8", "Recovery (s)": "never"}.items() <= row(results, "static").items()
    assert all(metric.about in text for metric in results.metrics.values())


@pytest.mark.parametrize(
    ("steps", "first", "second"),
    [
        ({"a": [1], "b": [2]}, "a leads", "With 1 run of each, there is no telling"),
        ({"a": [1.8, 2, 2.2], "b": [2, 2.5, 2]}, "a leads", "not sure"),
        ({"a": [1, 9], "b": [9, 2]}, "a leads", "Too few runs to be sure"),
        ({"a": [1, 1], "b": [1, 1], "c": [2, 2]}, "a and b tie", "the same in every run"),
        ({"a": [1, 9], "b": [2]}, "a leads, with a median step of 1.00 s", "the 1 seed that all of these arms"),
    ],
)
def test_the_verdict_claims_no_more_than_the_runs_show(steps, first, second):
    records = [job(arm, [step] * 3, seed) for arm, own in steps.items() for seed, step in enumerate(own)]
    scenario = Scenario(jobs=[JOB], arms=dict.fromkeys(steps), repeats=len(steps["a"]))
    headline, *rest = verdict(Results(scenario, False, records))
    assert headline.startswith(first) and second in " ".join(rest)


@pytest.mark.parametrize(("decide_by", "headline"), [(None, "a leads, with a job time"), ("step_s", "b leads")])
def test_several_jobs_are_judged_by_their_whole_time_unless_the_scenario_says_otherwise(decide_by, headline):
    records = [job("a", [2, 2, 2]), job("b", [9, 1, 1])]
    for record in records:
        record.jobs["twin"] = record.jobs["job"]
    scenario = Scenario(jobs=[JOB, JOB | {"name": "twin"}], arms={"a": {}, "b": {}}, decide_by=decide_by)
    assert verdict(Results(scenario, True, records))[0].startswith(headline)


def test_an_arm_that_lost_no_probe_is_ranked_first():
    hit, spared = (Record(arm, 0, 10, events=[Event(4, "fault", "")], counts={"packets_sent": 50}) for arm in "ab")
    hit.gaps, hit.counts["packets_lost"] = [Gap("h1", "h3", 5, 4, 5)], 5
    assert "b is ahead of a (10.0 %), over 1 run of each." in verdict(results_of(hit, spared))


def test_two_runs_that_differ_give_no_impossible_range(tmp_path):
    write_report(results := results_of(job("a", [11]), job("a", [15.6], seed=1)), tmp_path)
    assert row(results, "a")["Job time (s)"] == "13.3 (too few runs)"
    assert "13.3 too few runs: they gave 11.0 to 15.6" in text_of(tmp_path)


def test_a_simulated_gap_is_named_as_an_assumption(tmp_path):
    results = run_experiment("failover", tmp_path, simulate=True, steps=2)
    assert row(results, "ksp")["Median gap (ms)"] == "30.0 (assumed)"
    text = text_of(tmp_path)
    assert text.startswith("failover Nothing here is measured") and "30.0 assumed, not measured" in text


def test_the_page_alone_repeats_the_run(awkward, tmp_path):
    text = text_of(awkward.folder)
    for part in (
        "mirrorplane experiment own.yaml",
        "numpy : 2.",
        "min_gain : 0.1",
        "b : k: 2",
        "leafspine:4x3 : 8 hosts",
    ):
        assert part in text
    save_files_of(awkward.folder / "report.html", tmp_path)
    assert load_scenario(tmp_path / "scenario.yaml") == awkward.scenario
    assert FRENCH in (tmp_path / "scenario.yaml").read_text()


def test_the_page_holds_ones_own_fabric_and_new_prices(tmp_path):
    (mine := tmp_path / "mine").mkdir()
    shutil.copy(CHECKOUT / "examples/hybrid.yaml", mine / "lab.yaml")
    (mine / "own.yaml").write_text(
        "{fabric: lab.yaml@5, steps: 3, jobs: [{kind: ring, hosts: 4}], arms: {a: {fabric: lab.yaml@5}}}"
    )
    first = run_experiment(mine / "own.yaml", tmp_path / "first", simulate=True)
    repriced = redraw(first.folder, prices="100g")
    shutil.rmtree(mine)
    save_files_of(first.folder / "report.html", tmp_path)
    again = run_experiment(tmp_path / "scenario.yaml", tmp_path / "again", simulate=True)
    assert again.figures("a") == first.figures("a")
    assert redraw(again.folder, prices=str(tmp_path / "new-prices.yaml")).origin.cost("a") == repriced.origin.cost("a")


def test_a_fault_decides_and_the_page_gives_its_start_its_end_and_its_cost(tmp_path):
    events = [Event(3.5, "fault", "link s1:1-s3:1 goes down"), Event(22, "mended", "link s1:1-s3:1 is back")]
    stuck, rerouted = job("stuck", [1, 1, 1, 20.8, 1, 1, 1, 1]), job("rerouted", [1] * 8)
    stuck.events = rerouted.events = events
    write_report(results_of(stuck, rerouted), tmp_path)
    text = text_of(tmp_path)
    assert "rerouted leads, with a job time of 8.00 s" in text
    assert "Faults cost a job 0.0 s with rerouted and 19.8 s with stuck." in text
    assert "stuck: link s1:1-s3:1 3.5 22.0 19.8" in text
    assert "rerouted 8.00 3.48" in text and "rerouted is 3.48 times as fast" in text


def test_too_few_steps_are_said_to_be_too_few(tmp_path):
    results = run_experiment("paper", tmp_path, simulate=True, steps=2, arms=["reroute", "search"], repeats=2)
    assert verdict(results)[0].startswith("There were too few steps to name a winner")
    assert "is sure" not in text_of(tmp_path)


def test_a_sweep_opens_with_each_points_job_winner_margin_and_cost(tmp_path):
    arms = {"spines": {"fabric": "leafspine:4x1"}, "optical": {}}
    job = {"hosts": ["h1", "h2", "h3", "h4"], "kind": "ring", "announce": True}
    scenario = Scenario(fabric="optical:4x3", steps=3, jobs=[job], arms=arms, settings={"planner": "search"})
    run_sweep(scenario, tmp_path, simulate=True, sweep={"kind": ["all-to-all", "tree"]})
    text = text_of(tmp_path)
    row = r"kind=all-to-all: all-to-all optical [\d.]+ s [\d.]+ times over spines, not surely [\d,]+ USD"
    assert re.search(f"Point and job Winner Margin Cost {row}", text) and "points/" not in text


def test_names_with_spaces_can_be_waited_for_and_chosen(awkward, tmp_path):
    jobs = awkward.records[0].jobs
    assert jobs["学習"].start_s == pytest.approx(jobs[FRENCH].end_s)
    words = ["experiment", str(awkward.folder / "own.yaml"), "--simulate", "--arms", f"{JAPANESE},{LONG}"]
    done = CliRunner().invoke(build(), [*words, "--repeats", "1", "--out", str(tmp_path)])
    assert list(read_results(tmp_path).arms) == [JAPANESE, LONG] and "…" not in done.stdout


def test_in_a_browser_jobs_keep_their_colours_and_nothing_is_cut_off(awkward):
    with chromium() as browser:
        page = browser.new_page()
        page.goto((awkward.folder / "report.html").as_uri())
        assert page.locator(".jobs table").first.locator("th").all_inner_texts() == [
            *("Job", LONG, JAPANESE, "a"),
            *(FRENCH, "学習"),
        ]
        assert "mean over the arm's runs" in page.inner_text("body") and "total over" in page.inner_text("body")
        colours = "(lines) => lines.map((line) => line.getAttribute('stroke'))"
        legend = page.locator(".legend line.line").evaluate_all(colours)
        assert len(set(legend)) == 2
        for strip in page.locator(".strip").all()[:6]:
            assert strip.locator("path.line").evaluate_all(colours) == legend
        for media, width in (("screen", 360), ("print", 680)):  # A4 within its margins.
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate(CUT_OFF) == page.evaluate(BROKEN_WORDS) == []
            labels = [label.bounding_box() for label in page.locator("text.number").all()]
            assert len(labels) == 6 and not any(overlap(*pair) for pair in combinations(labels, 2))
            assert page.locator(".events td").count() == 3 * sum(len(runs[0].events) for runs in awkward.arms.values())
            assert min(text.bounding_box()["height"] for text in page.locator(".plot text").all()[:10]) >= 12


def test_a_report_is_drawn_again_just_as_it_was(awkward, tmp_path):
    redraw(awkward.folder, tmp_path)
    for name in ("report.html", "summary.csv"):
        assert (tmp_path / name).read_text() == (awkward.folder / name).read_text()
    with pytest.raises(InputError, match="exists already"):
        redraw(awkward.folder, tmp_path)


def test_the_first_releases_results_get_todays_report(tmp_path):
    shutil.copy(FILES / "results.json", tmp_path)
    done = CliRunner().invoke(build(), ["report", str(tmp_path)], catch_exceptions=False)
    text = text_of(tmp_path)
    assert "search wins, with a median step of 0.286 s" in done.stdout and "reroute never" in text
    assert "linux : 7.3.0-fc-v793" in text and "reroute : planner: static" in text
    assert (tmp_path / "results.json").read_bytes() == (FILES / "results.json").read_bytes()
    assert {"timeline.png", "summary.csv", "steps.csv"} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        ('{"format": 1, "arms"', "not valid JSON"),
        ("[]", "not the results"),
        ('{"format": 99}', "upgrade Mirrorplane"),
        (lambda document: document["arms"]["search"]["runs"][0].update(seconds="long"), "seconds"),
    ],
)
def test_what_is_not_results_is_refused(tmp_path, content, message):
    if callable(content):
        content(document := json.loads((FILES / "results.json").read_text()))
        content = json.dumps(document)
    if content:
        (tmp_path / "results.json").write_text(content)
    with pytest.raises(InputError, match=f"results.json: .*{message}"):
        read_results(tmp_path)
