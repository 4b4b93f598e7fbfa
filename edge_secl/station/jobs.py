"""Jobs: what the station does for each product."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from edge_secl.core.names import normal_name
from edge_secl.errors import InputError
from edge_secl.station.settings import WatchSettings


@dataclass(frozen=True, eq=False)
class Job:
    number: int = 1  # its place in the file
    name: str | None = None  # None for the one job of a station without a file
    tasks: Sequence[str] = ()
    regions: Mapping[str, str | Sequence[int]] = field(default_factory=dict)
    find: str | None = None


def jobs_of(settings: WatchSettings) -> list[Job]:
    tasks = [settings.tasks] if isinstance(settings.tasks, str) else settings.tasks
    return [Job(tasks=tasks, regions=settings.regions, find=settings.find)]


def job_called(jobs: Sequence[Job], wanted: int | str) -> Job:
    """By its name, or else by its number."""
    text = normal_name(str(wanted))
    named = [job for job in jobs if isinstance(wanted, str) and job.name == text]
    if found := named or [job for job in jobs if str(job.number) == text]:
        return found[0]
    known = ", ".join(f"{job.number} ({job.name})" for job in jobs)
    remedy = f"The jobs are {known}." if jobs[0].name else "Start the station with --config FILE to have several."
    raise InputError(f"There is no job {text[:80]!r}. {remedy}")
