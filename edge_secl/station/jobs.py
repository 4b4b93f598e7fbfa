"""Jobs: what the station does for each product, as `--config` has them, and which one was in force last."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli

from edge_secl.core.files import write_whole
from edge_secl.core.framing import Box
from edge_secl.core.names import checked_name, normal_name
from edge_secl.errors import InputError
from edge_secl.station.settings import WatchSettings, state_file

KEYS = ("name", "tasks", "regions", "find")
FORM = 'Begin each job with [[job]], and give it name = "NAME" and tasks = ["TASK"].'
LARGEST_FILE = 1 << 20
log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Job:
    number: int = 1  # its place in the file
    name: str | None = None  # None for the one job of a station without a file
    tasks: Sequence[str] = ()
    regions: Mapping[str, str | Sequence[int]] = field(default_factory=dict)
    find: str | None = None


def jobs_of(settings: WatchSettings) -> list[Job]:
    if settings.config is None:
        tasks = [settings.tasks] if isinstance(settings.tasks, str) else settings.tasks
        jobs = [Job(tasks=[normal_name(task) for task in tasks], regions=settings.regions, find=settings.find)]
    elif settings.tasks or settings.regions:
        raise InputError("With --config, each job names its own tasks and regions. Drop --task and --region.")
    else:
        jobs = _read(Path(settings.config), settings.find)
    settings.check_picking(finds=bool(jobs[0].find), regions=any(job.regions for job in jobs))
    return jobs


def job_called(jobs: Sequence[Job], wanted: int | str) -> Job:
    """The job with that name, or else with that number."""
    text = normal_name(str(wanted))
    named = [job for job in jobs if isinstance(wanted, str) and job.name == text]
    if found := named or [job for job in jobs if str(job.number) == text]:
        return found[0]
    known = ", ".join(f"{job.number} ({job.name})" for job in jobs)
    remedy = f"The jobs are {known}." if jobs[0].name else "Start the station with --config FILE to have several."
    raise InputError(f"There is no job {text[:80]!r}. {remedy}")


def foreign_tasks(jobs: Sequence[Job], job: Job) -> set[str]:
    """The tasks that belong to other products than this job's. Jobs that share a task count as one product."""
    related = {task for other in jobs if set(other.tasks) & set(job.tasks) for task in other.tasks}
    return {task for other in jobs for task in other.tasks} - related


class LastJob:
    """The name of the job in force, kept for each file of jobs and each device name."""

    def __init__(self, config: str | os.PathLike[str], device: str | None) -> None:
        self._path = state_file("job", f"{Path(config).resolve()}\0{device or ''}", ".txt")

    def among(self, jobs: Sequence[Job]) -> Job:
        """The job that was in force last. It is saved at once, so that an unwritable folder is noticed at the start."""
        name = self._path.read_text("utf-8", "replace") if os.path.isfile(self._path) else jobs[0].name  # noqa: PTH113
        job = next((job for job in jobs if job.name == name), jobs[0])
        if job.name != name:
            log.warning("The job %r was in force, and is no longer in the file. Starting with %r.", name, job.name)
        self.save(job)
        return job

    def save(self, job: Job) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(self._path, [(job.name or "").encode()])
        except OSError as error:
            raise InputError(
                f"Cannot keep the job in {self._path}: {error.strerror}. Set $XDG_STATE_HOME to a writable folder."
            ) from error


def _read(path: Path, find: str | None) -> list[Job]:
    """`find` is for the jobs that have none of their own."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
        if len(data) > LARGEST_FILE:
            raise InputError(f"{path} is over 1 MiB. Give --config a TOML file of jobs.")
        contents = tomli.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give --config a TOML file of jobs.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not TOML: {error}. {FORM}") from error
    tables = contents.pop("job", None)
    if contents:
        raise InputError(f"{path} has {next(iter(contents))!r} outside any job. {FORM}")
    if not (tables and isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise InputError(f"{path} has no list of jobs. {FORM}")
    jobs: list[Job] = []
    for number, table in enumerate(tables, 1):
        try:
            jobs.append(_job(number, table, find))
            _check_against_earlier(jobs[-1], jobs[:-1])
        except InputError as error:
            raise InputError(f"{path}, job {number}: {error}") from error
    return jobs


def _job(number: int, table: dict[str, Any], find: str | None) -> Job:
    if stray := [key for key in table if key not in KEYS]:
        raise InputError(f"{stray[0]!r} is not a key of a job. The keys are {', '.join(KEYS)}.")
    name, tasks, regions, find = (
        table.get("name"),
        table.get("tasks"),
        table.get("regions", {}),
        table.get("find", find),
    )
    if not isinstance(name, str):
        raise InputError('It needs a name in quotes, such as name = "bottles".')
    tasks = [tasks] if isinstance(tasks, str) else tasks
    if not (tasks and isinstance(tasks, list) and all(isinstance(task, str) for task in tasks)):
        raise InputError('It needs one task or more, such as tasks = ["caps", "labels"].')
    if not (isinstance(regions, dict) and all(isinstance(box, str | list) for box in regions.values())):
        raise InputError("Write each region with a name, such as regions.left = [40, 90, 120, 240].")
    if find is not None and not (isinstance(find, str) and find.strip()):
        raise InputError('Write find = "motion", or the name of an objects task in quotes.')
    boxes = {checked_name(region): Box.parse(box) for region, box in regions.items()}
    return Job(number, checked_name(name), [*dict.fromkeys(map(normal_name, tasks))], boxes, find)


def _check_against_earlier(job: Job, earlier: Sequence[Job]) -> None:
    if any(other.name == job.name for other in earlier):
        raise InputError(f"An earlier job is called {job.name!r} too. Give each its own name.")
    if earlier and bool(job.find) != bool(earlier[0].find):
        raise InputError("Some jobs find parts and some do not. Give `find` to all of them, or to none.")
