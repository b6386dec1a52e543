"""A report is sent alone to a colleague, who may print it or read it on a phone."""

import html
import json
import re
import shutil
import warnings

import pytest
from typer.testing import CliRunner

from mirrorplane import InputError, Results, Scenario, load_scenario, read_results, run_experiment
from mirrorplane.cli import build
from mirrorplane.experiments.record import Event, Gap, Record
from mirrorplane.experiments.report import write_report
from mirrorplane.experiments.stored import redraw
from mirrorplane.experiments.verdict import verdict
from tests.controller.web.browser import chromium
from tests.mirrorplane.experiments.test_results import JOB, job, results_of, row
from tests.release.record import FILES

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
    records = [job(arm, [step], seed) for arm, own in steps.items() for seed, step in enumerate(own)]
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
    typed = re.search(r'(?s)<pre id="scenario">(.*?)</pre>', (awkward.folder / "report.html").read_text())[1]
    (tmp_path / "scenario.yaml").write_text(html.unescape(typed))
    assert load_scenario(tmp_path / "scenario.yaml") == awkward.scenario and FRENCH in typed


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
        for media, width in (("screen", 420), ("print", 680)):  # A4 within its margins.
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 900})
            assert page.evaluate(CUT_OFF) == []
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
