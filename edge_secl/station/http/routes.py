"""The service's HTTP routes. Every error is `{"error": text}`."""

from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from uuid import uuid4

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from edge_secl.api.exporting import MODEL, protocol_name
from edge_secl.core.framing import Box
from edge_secl.core.names import task_index
from edge_secl.errors import BudgetError, HarmError, ImageTooLargeError, InputError, OutdatedError, UnknownTaskError
from edge_secl.inference.predictor import Prediction, Predictor
from edge_secl.inference.reloader import Reloader
from edge_secl.inference.runner import Runner
from edge_secl.inference.sessions import BusyError
from edge_secl.kinds.answers import Question
from edge_secl.station.drift.monitor import DriftMonitor
from edge_secl.station.drift.track import Report
from edge_secl.station.http import protocol
from edge_secl.station.http.changes import Changes, conflict
from edge_secl.station.http.editing import add_editing
from edge_secl.station.http.line import add_line
from edge_secl.station.http.middleware import Guard, refusal
from edge_secl.station.http.monitoring import Monitor, Timed
from edge_secl.station.http.pictures import add_pictures
from edge_secl.station.http.repeats import Repeats
from edge_secl.station.http.teaching import add_teaching
from edge_secl.station.http.tray_work import add_tray_work
from edge_secl.station.http.trays import add_trays
from edge_secl.station.http.uploads import body_schema, read_upload, uploads_schema
from edge_secl.station.http.workers import Workers
from edge_secl.station.limits import Limits
from edge_secl.station.teacher import Teacher
from edge_secl.station.trays import Trays

if TYPE_CHECKING:
    from edge_secl.station.camera import Camera
    from edge_secl.station.http.inspector import Inspector

PAGE = Path(__file__).with_name("page")
PAGE_POLICY = "default-src 'self'; img-src 'self' blob: data:; media-src blob:; frame-ancestors 'none'"
UNCACHED = {"Cache-Control": "no-cache"}
STATUSES = {InputError: 400, UnknownTaskError: 404, ImageTooLargeError: 413, ClientDisconnect: 400, BudgetError: 503}
Flag = bool | Literal[""]  # a parameter that is left empty is off


@dataclass(frozen=True)
class Answer(Prediction):
    """As a line of `edge-secl predict --json`. `path` is the name of the uploaded file, if it had one."""

    path: str | None


@dataclass(frozen=True)
class Refusal:
    error: str


@dataclass(frozen=True)
class Service:
    reloader: Reloader
    workers: Workers
    limits: Limits
    drift: DriftMonitor
    lessons: Teacher | None = None  # with --teach
    camera: "Camera | None" = None
    inspector: "Inspector | None" = None  # with a camera
    trays: Trays | None = None  # with --teach

    def ready(self) -> Predictor:
        """The version that answers this request from start to end."""
        predictor = self.reloader.current
        if not predictor.tasks:
            raise HTTPException(503, "The model has no task. Learn one with `edge-secl learn --task-dir DIR`.")
        return predictor


class PageFiles(StaticFiles):
    """Files that a browser must revalidate at each load, so that it never mixes the scripts of two releases."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(UNCACHED)
        return response


def build_app(service: Service, token: str | None = None, loopback: bool = True) -> FastAPI:
    app = FastAPIOffline(
        title="edge-secl",
        version=version("edge-secl"),
        summary="Labels images with the newest version of a model, while the device goes on learning.",
        redoc_url=None,
        responses={"4XX": {"model": Refusal}, 503: {"model": Refusal}},
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
    )
    monitor = Monitor(service.reloader, service.workers, service.drift)
    _add_prediction(app, service, monitor)
    changes = Changes(service.lessons, service.trays, service.limits)
    add_teaching(app, service.reloader, service.workers, changes)
    add_editing(app, service.reloader, changes, service.inspector)
    add_pictures(app, service.reloader, service.workers, service.camera)
    add_line(app, service.inspector, service.reloader, service.workers, changes)
    if service.inspector:
        service.inspector.on_answer = monitor.count
    _add_operation(app, service, monitor)
    _add_protocol(app, service)
    add_trays(app, service.reloader, service.workers, changes, service.inspector)
    add_tray_work(app, service.reloader, service.workers, changes)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(PAGE / "index.html", headers={"Content-Security-Policy": PAGE_POLICY} | UNCACHED)

    app.mount("/page", PageFiles(directory=PAGE))
    for kind in (HTTPException, RequestValidationError, *STATUSES):
        app.add_exception_handler(kind, _refuse)
    for kind in (HarmError, OutdatedError):
        app.add_exception_handler(kind, conflict)
    app.add_exception_handler(Exception, _fail)
    app.add_middleware(Repeats)
    app.add_middleware(Guard, limits=service.limits, budget=service.workers.budget, token=token, loopback=loopback)
    app.add_middleware(Timed, monitor=monitor)
    if token:  # the middleware checks it; this gives /docs its Authorize button
        schema = app.openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
    return app


async def _refuse(_: Request, error: Exception) -> Response:
    # These hold the upload and its pixels in a cycle, so bad images would pile up until Python's next full collection.
    error.__traceback__ = error.__cause__ = error.__context__ = None
    if isinstance(error, HTTPException):
        return refusal(error)
    if isinstance(error, RequestValidationError):
        return refusal(HTTPException(400, "`{loc[1]}`: {msg}.".format(**error.errors()[0])))
    status = next(STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES)
    return refusal(HTTPException(status, str(error), {"Retry-After": "1"} if isinstance(error, BusyError) else None))


async def _fail(_: Request, error: Exception) -> Response:
    return refusal(HTTPException(500, f"The service failed ({type(error).__name__}). Its log has the details."))


def _add_prediction(app: FastAPI, service: Service, monitor: Monitor) -> None:
    @app.post("/predict", tags=["Predict"], response_model=Answer, openapi_extra=uploads_schema())
    async def predict(request: Request, task: str = "", region: str = "", heatmap: Flag = False) -> Response:
        """Label one image, sent as the body, in a form, or as base64. Without `task`, the model picks one.

        `region` is X,Y,W,H in the picture's pixels, and replaces the task's own. With `heatmap=true`, an
        answer that has a map gives it, as scores and as an image to lay over the picture.
        """
        box = Box.parse(region) if region else None
        if task:
            task_index(list(service.ready().tasks), task)  # before the upload, and a place in the queue, are spent
        service.workers.require_room()
        image, path, fields = await read_upload(request, service.workers)
        question = Question(task or fields.get("task") or None, box)
        answer, look = await service.workers.predict(service.ready(), question, image)
        service.drift.observe(answer, look)
        monitor.count(answer)
        return JSONResponse({"path": path, **(answer.with_overlay() if heatmap else vars(answer.without_heatmap()))})

    run = uuid4().hex[:8]

    @app.get("/tasks", tags=["Predict"])
    async def tasks() -> dict[str, Any]:
        """The tasks with their classes and any drift, the version that answers, and what it runs on.

        `load_id` changes whenever a model is loaded, even one with the same version number.
        """
        predictor, drift = service.reloader.current, {x.task: x for x in service.drift.reports()}
        return {
            "version": predictor.version,
            "load_id": f"{run}-{service.reloader.reloads}",
            "tasks": [_task(x, drift.get(name, Report(name, None))) for name, x in predictor.entries.items()],
            "views": [_view(view) for view in predictor.views if view.entries],
            "provider": predictor.provider,
            "batch": service.workers.batch,
            "limits": vars(service.limits) | {"memory": service.workers.budget.total},
            "reload_error": service.reloader.problem,
            "teach": service.lessons is not None,
            "camera": service.camera is not None,
        }


def _task(entry: dict[str, Any], drift: Report) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key != "usual"} | {"drift": asdict(drift)}


def _view(view: Runner) -> dict[str, Any]:
    """`routes` is whether it can pick among its tasks, for a request that names none."""
    facts = {key: view.metadata[key] for key in ("trunk", "routes")}
    return {"model": protocol_name(view.file), **facts, **view.framing.size._asdict(), "tasks": list(view.entries)}


def _add_operation(app: FastAPI, service: Service, monitor: Monitor) -> None:
    @app.get("/v2/health/live", tags=["Open Inference Protocol"])
    @app.get("/healthz", tags=["Operate"])
    async def live() -> dict[str, bool]:
        """The process answers."""
        return {"live": True}

    @app.get("/v2/health/ready", tags=["Open Inference Protocol"])
    @app.get("/readyz", tags=["Operate"])
    async def ready() -> dict[str, bool]:
        """A model with at least one task is loaded."""
        service.ready()
        return {"ready": True}

    @app.get("/metrics", tags=["Operate"], response_class=Response)
    async def metrics() -> Response:
        """Latency, counts by task and label, the unknown rate and drift, for Prometheus."""
        return Response(generate_latest(monitor.registry), media_type=CONTENT_TYPE_LATEST)


def _add_protocol(app: FastAPI, service: Service) -> None:
    shown: dict[str, Any] = {"tags": ["Open Inference Protocol"]}
    first = f"/v2/models/{MODEL}"
    tensors = body_schema({"application/json": {"type": "object"}})

    def model(request: Request) -> Runner:
        predictor, asked = service.ready(), request.path_params.get("version")
        views = {protocol_name(view.file): view for view in predictor.views if view.entries}
        if (name := request.path_params.get("name", MODEL)) not in views:
            raise HTTPException(404, f"There is no such model. Ask for {', '.join(f'/v2/models/{x}' for x in views)}.")
        if asked not in (None, str(predictor.version)):
            raise HTTPException(404, f"Only version {predictor.version} is served. Leave the version out to follow it.")
        return views[name]

    @app.get("/v2", **shown)
    async def server_metadata() -> dict[str, Any]:
        return {"name": "edge-secl", "version": app.version, "extensions": ["binary_tensor_data"]}

    async def model_metadata(request: Request) -> dict[str, Any]:
        """The input and the outputs. Each model route also takes /versions/N after the model's name.

        A store's further views are the models that `/tasks` lists.
        """
        return protocol.describe(model(request))

    async def model_ready(request: Request) -> dict[str, Any]:
        return {"name": protocol_name(model(request).file), "ready": True}

    async def infer(request: Request) -> Response:
        """Run resized pixels, as JSON or binary. Only the outputs that are asked for are computed."""
        workers = service.workers
        workers.require_room()
        body, length = await request.body(), request.headers.get(protocol.JSON_LENGTH)
        bounds = service.limits.images, workers.batch, workers.budget
        return await workers.call(protocol.infer, model(request), body, length, *bounds)

    for path in (first, "/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        options = {**shown, "include_in_schema": path == first}
        app.get(path, **options)(model_metadata)
        app.get(f"{path}/ready", **options)(model_ready)
        app.post(f"{path}/infer", openapi_extra=tensors, **options)(infer)
