"""Jobs: the file, a change between two parts, a restart, and another job's product."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
from browsing import button, chromium, expect, fits, note, tab
from filming import film, lamp
from served import served, until

import edge_secl
from edge_secl.data.images import synthetic
from edge_secl.station.jobs import Job, jobs_of
from edge_secl.station.judge import Judge
from edge_secl.station.settings import WatchSettings

ONE = '[[job]]\nname = "a"\ntasks = ["lamps"]\n'
SECOND = "<b>=nuts & bolts"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no list of jobs"),
        (ONE.replace("[[job]]", "[job]"), "no list of jobs"),
        (ONE.replace("job", "jobs"), "'jobs' outside any job"),
        (ONE.replace('"a"', "a"), "not TOML.*line 2"),
        (ONE.replace('"a"', "7"), "job 1: It needs a name"),
        (ONE.replace('"a"', '" "'), "cannot be a name"),
        (ONE.replace("tasks", "task"), "'task' is not a key"),
        (ONE.replace('"lamps"', ""), "one task or more"),
        (ONE + "regions = [1, 2, 3, 4]", "region with a name"),
        (ONE + "regions.left = [1, 2, 3]", "A region cannot be"),
        (ONE + "find = true", 'find = "motion"'),
        (ONE + ONE, "job 2: An earlier job is called 'a'"),
        (ONE + ONE.replace('"a"', '"b"') + 'find = "motion"', "job 2: Some jobs find"),
        (ONE + ONE.replace('"a"', '"b"').replace("lamps", "lams"), "Job 2, b: The model has no task 'lams'"),
        (ONE + 'find = "lamps"', "Job 1, a: --find takes a task that finds objects"),
        (ONE.encode("utf-16"), "not UTF-8"),
    ],
)
def test_each_mistake_in_the_file_is_named(text, complaint, judging, tmp_path):
    (path := tmp_path / "jobs.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(edge_secl.InputError, match=complaint):
        edge_secl.watch(tmp_path, judging, config=path)


def test_a_file_from_notepad_is_read_and_flags_that_it_replaces_are_refused(tmp_path):
    (path := tmp_path / "jobs.toml").write_text(ONE + 'regions.left = "1, 2, 3, 4"\n', "utf-8-sig", newline="\r\n")
    assert [vars(job) for job in jobs_of(WatchSettings(config=path))] == [
        vars(Job(1, "a", ["lamps"], {"left": (1, 2, 3, 4)}))
    ]
    with pytest.raises(edge_secl.InputError, match="Drop --task"):
        jobs_of(WatchSettings(config=path, tasks="lamps"))


def test_the_job_changes_between_parts_fails_the_other_product_and_survives_a_restart(judging, jobs, camera, caplog):
    settings = {"trigger": True, "config": jobs}
    with served(judging, camera=camera.url, watching=settings) as (client, service):
        earlier = service.inspector.controls.trigger()
        assert client.post("/job", params={"name": SECOND}).json() == {"number": 2, "name": SECOND}
        result = client.post("/trigger").json()
        assert (result["job"], result["verdict"], result["answers"][0]["task"]) == (SECOND, "fail", "fasteners")
        assert (earlier.result.result(0).job.name, earlier.result.result().verdict) == ("lamps", "pass")
        assert f"1 (lamps), 2 ({SECOND})" in client.post("/job?name=0").json()["error"]
    with served(judging, camera=camera.url, watching=settings) as (client, _):
        assert client.get("/line").json()["job"] == SECOND
    jobs.write_text(ONE)
    assert edge_secl.watch(camera.url, judging, **settings).controls.job.name == "a"
    assert "no longer in the file" in caplog.text


def test_a_jobs_own_product_passes_its_tasks_and_regions(judging, jobs, tmp_path):
    nut = synthetic.render("fasteners", "nut", random.Random(0))
    jobs.write_text(ONE.replace("lamps", "fasteners") + f"regions.all = [0, 0, {nut.width}, {nut.height}]")
    own, other = edge_secl.watch(film(tmp_path / "a.mp4", [nut, lamp("red")]), judging, config=jobs)
    assert (own.job, own.region, own.label, own.verdict) == ("a", "all", "nut", None)
    assert (other.verdict, other.reason) == ("fail", "unknown")  # though the task has no pass mark


def test_a_look_alike_fails_only_if_it_is_of_a_job_that_shares_no_task(judging):
    jobs = [Job(1, "a", ["lamps"]), Job(2, "b", ["lamps", "caps"]), Job(3, "c", ["beacons"])]
    judge = Judge(SimpleNamespace(model=None, budget=None), jobs)
    passed = edge_secl.Predictor(judging).predict(lamp("green"), "lamps")
    reasons = [
        judge._for_job(jobs[0], replace(passed, other_task=task)).reason for task in ("caps", "beacons", "spare")
    ]
    assert reasons == [None, "other_job", None]


def test_the_page_shows_and_changes_the_job(judging, jobs, camera):
    with (
        served(judging, camera=camera.url, watching={"trigger": True, "config": jobs}) as (client, _),
        chromium() as browser,
        tab(browser) as page,
    ):
        page.goto(str(client.base_url))
        chooser = page.get_by_label("Job", exact=True)
        expect(chooser).to_have_value("lamps")
        chooser.select_option(label=SECOND)
        button(page, "Change the job").click()
        until(lambda: page.evaluate("true") and client.get("/line").json()["job"] == SECOND)
        assert fits(page)
        client.post("/job?name=1")
        expect(chooser).to_have_value("lamps")
        page.route("**/job?*", lambda route: route.fulfill(status=500, json={"error": "The disk is full."}))
        chooser.select_option(label=SECOND)
        button(page, "Change the job").click()
        expect(note(page, "was not changed. The disk is full")).to_be_visible()
        expect(chooser).to_have_value("lamps")
