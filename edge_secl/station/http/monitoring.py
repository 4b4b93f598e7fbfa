"""What `/metrics` tells Prometheus."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edge_secl.inference.predictor import Prediction
from edge_secl.inference.reloader import Reloader
from edge_secl.station.drift.monitor import DriftMonitor
from edge_secl.station.http.workers import Workers

RECENT = 100  # a task's unknown rate is taken over this many of its last answers
BUCKETS = (0.002, 0.005, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Monitor(Collector):
    def __init__(self, reloader: Reloader, workers: Workers, drift: DriftMonitor) -> None:
        self._reloader, self._workers, self._drift = reloader, workers, drift
        self._recent: dict[str, deque[bool]] = defaultdict(lambda: deque(maxlen=RECENT))
        self.registry = own = CollectorRegistry()
        self.requests = Counter("edge_secl_requests", "Requests answered.", ["route", "status"], registry=own)
        self.seconds = Histogram("edge_secl_request_seconds", "Latency.", ["route"], buckets=BUCKETS, registry=own)
        self._labels = Counter("edge_secl_predictions", "Images labelled.", ["task", "label"], registry=own)
        self._unknown = Counter("edge_secl_unknown", "Images that were unknown.", ["task"], registry=own)
        self._verdicts = Counter("edge_secl_verdicts", "Passes and fails.", ["task", "verdict"], registry=own)
        self._objects = Counter("edge_secl_objects", "Objects found.", ["task", "label"], registry=own)
        ProcessCollector(registry=own)
        own.register(self)

    def count(self, answer: Prediction) -> None:
        task = answer.task or ""
        self._labels.labels(task, answer.label or "").inc()
        for label, count in getattr(answer, "counts", {}).items():
            self._objects.labels(task, label).inc(count)
        if answer.verdict:
            self._verdicts.labels(task, answer.verdict).inc()
        if answer.unknown is not None:
            self._unknown.labels(task).inc(answer.unknown)
            self._recent[task].append(answer.unknown)

    def collect(self) -> Iterator[Metric]:
        reloader, current = self._reloader, self._reloader.current
        rate = GaugeMetricFamily("edge_secl_unknown_rate", f"Share of the last {RECENT} images.", labels=["task"])
        for task in current.tasks:
            if recent := self._recent[task].copy():  # the camera's loop adds to it
                rate.add_metric([task], sum(recent) / len(recent))
        yield rate
        yield from self._drift_gauges()
        yield GaugeMetricFamily("edge_secl_model_version", "The version that answers.", current.version)
        yield GaugeMetricFamily("edge_secl_model_stale", "1 if the newest version was refused.", bool(reloader.problem))
        yield GaugeMetricFamily("edge_secl_queue", "Requests running or waiting.", self._workers.pending)
        yield CounterMetricFamily("edge_secl_reloads", "Versions taken up since the start.", reloader.reloads)
        yield CounterMetricFamily("edge_secl_reloads_refused", "Versions that did not load.", reloader.refusals)

    def _drift_gauges(self) -> Iterator[Metric]:
        drift = GaugeMetricFamily("edge_secl_drift", "1 while the task's pictures have drifted.", labels=["task"])
        bad = GaugeMetricFamily("edge_secl_bad_parts", "1 during a run of bad parts.", labels=["task"])
        level = GaugeMetricFamily("edge_secl_drift_level", "The strongest sign; above 1 is drift.", labels=["task"])
        for report, strength in self._drift.strengths().items():
            drift.add_metric([report.task], report.state == "drift")
            bad.add_metric([report.task], report.state == "bad_parts")
            level.add_metric([report.task], strength)
        yield from (drift, bad, level)


class Timed:
    """Counts and times each request under its route's pattern, so that callers cannot add series."""

    def __init__(self, app: ASGIApp, monitor: Monitor) -> None:
        self._app, self._monitor = app, monitor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, watched)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            self._monitor.requests.labels(route, status).inc()
            self._monitor.seconds.labels(route).observe(time.perf_counter() - started)
