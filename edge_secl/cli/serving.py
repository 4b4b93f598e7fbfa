"""`serve`, `export` and `report`."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from edge_secl.cli.inspecting import given_flags, settings_from, with_inspecting_options
from edge_secl.cli.options import CheckOption, JsonOption, ModelOption, PrecisionOption, StoreOption, section
from edge_secl.cli.output import plain, print_json, say
from edge_secl.cli.running import Provider, ProviderOption, ThreadsOption, log_to_standard_error
from edge_secl.cli.using import repaired
from edge_secl.errors import InputError
from edge_secl.station.limits import MIB, TEACHING_MEMORY, Limits
from edge_secl.station.settings import Teaching

Limiting = section("Limits")


@with_inspecting_options(after="camera")
def serve(
    host: Annotated[
        str,
        Option(
            metavar="ADDRESS", help="Where to listen. An address that others can reach needs --token or --no-token."
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="The port to listen on; 0 picks a free one.")
    ] = 8000,
    store: StoreOption = None,
    model: ModelOption = None,
    token: Annotated[
        str | None,
        Option(envvar="EDGE_SECL_TOKEN", metavar="TEXT", help="A password, which callers send as a bearer token."),
    ] = None,
    no_token: Annotated[
        bool, Option("--no-token", help="Let anyone who can reach --host use it, with no token.")
    ] = False,
    tls_cert: Annotated[
        Path | None, Option(metavar="FILE", help="Serve HTTPS with this PEM certificate. A tablet's camera needs it.")
    ] = None,
    tls_key: Annotated[
        Path | None, Option(metavar="FILE", help="Its private key, unless the certificate's file holds that too.")
    ] = None,
    provider: ProviderOption = Provider.auto,
    threads: ThreadsOption = None,
    max_batch: Annotated[
        int | None,
        Limiting(
            min=1, metavar="N", help="The most waiting images to run together. [default: 1 on a CPU, measured on a GPU]"
        ),
    ] = None,
    max_body: Annotated[str, Limiting(metavar="SIZE", help="Refuse a larger request.")] = f"{Limits.body // MIB}MiB",
    max_pixels: Annotated[int, Limiting(min=1, metavar="N", help="Refuse an image with more pixels.")] = Limits.pixels,
    max_queue: Annotated[
        int, Limiting(min=1, metavar="N", help="The most requests that may run or wait.")
    ] = Limits.queue,
    memory_budget: Annotated[
        str | None,
        Limiting(metavar="SIZE", help="The most memory to answer in. [default: 500MiB; more for large networks]"),
    ] = None,
    camera: Annotated[
        str | None,
        Option(metavar="SOURCE", help="Also inspect a camera or a video, as `watch` does, and show it on the page."),
    ] = None,
    teach: Annotated[bool, Option("--teach", help="Let the web page and programs teach and change the model.")] = False,
    teach_memory: Annotated[
        str, Option(metavar="SIZE", help="With --teach: the most memory to learn in, besides --memory-budget.")
    ] = f"{TEACHING_MEMORY // MIB}MiB",
    check: CheckOption = None,
    trunk: Annotated[
        str | None, Option(metavar="NAME|FILE", help="With --teach: new tasks' pretrained network, as for `learn`.")
    ] = None,
    size: Annotated[
        str | None, Option(metavar="N|WxH", help="With --teach: new tasks' picture size, as for `learn`.")
    ] = None,
    precision: PrecisionOption = "auto",
    as_json: JsonOption = False,
    **watching: Any,
) -> None:
    """Run the web page, and answer programs over HTTP.

    It runs until you press Ctrl-C. What you learn or teach meanwhile is used at once. The options about what to judge
    and save, MQTT and the PLC go with --camera.
    """
    from edge_secl.device.memory import parse_size
    from edge_secl.station.http import server, tls

    if teach and model:
        raise InputError("--teach needs a store to change, and --model is only a file. Give --store instead.")
    if not teach and (trunk or size or precision != "auto"):
        raise InputError("--trunk, --size and --precision are for the tasks that the page starts. Add --teach.")
    if check and not teach:
        raise InputError("--check tries the lessons that the service is given. Add --teach.")
    flags = given_flags(watching)
    if not camera and (stray := [x for x in flags if x != "--mqtt" or "EDGE_SECL_MQTT" not in os.environ]):
        raise InputError(f"{stray[0]} is for what a camera sees. Add --camera SOURCE.")
    settings = settings_from(watching) if camera and flags else None
    server.check_access(host, token, no_token, teach)
    certificate = tls.checked_certificate(tls_cert, tls_key)

    def announce(started: dict[str, Any]) -> None:
        if as_json:
            print_json(started)
        else:
            tasks = f"{', '.join(started['tasks'])} on {started['provider']}" if started["tasks"] else "no task yet"
            print(plain(f"Serving version {started['version']} at {started['url']}: {tasks}"), flush=True)

    log_to_standard_error()
    limits = Limits(parse_size(max_body), max_pixels, max_queue, parse_size(memory_budget) if memory_budget else None)
    teaching = Teaching(trunk, size, parse_size(teach_memory), "--teach-memory", check, precision) if teach else None
    options = {
        "provider": provider.value,
        "threads": threads,
        "batch": max_batch,
        "source": camera,
        "watching": settings,
    }
    server.serve(
        repaired(store, model), announce, host, port, token, certificate, limits=limits, teaching=teaching, **options
    )


def export(
    task: Annotated[str | None, Option(metavar="NAME", help="The task to export.")] = None,
    triton: Annotated[
        bool, Option("--triton", help="Write a model repository for NVIDIA's Triton server, of --task or of all tasks.")
    ] = False,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="PATH", help="Where to write it. [default: TASK.onnx, or model_repository]"),
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write one task as an ONNX file of its own, for another program to run."""
    from edge_secl.api import exporting
    from edge_secl.store import Store

    result = exporting.export(Store(repaired(store)), task, output, triton)
    if as_json:
        print_json(result)
    else:
        tasks, files = ", ".join(result["tasks"]), ", ".join(result["files"])
        say(f"Wrote {files} ({result['bytes'] / 1e6:.1f} MB): {tasks}, from version {result['version']}.")


def report(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Where to write it.")] = Path(
        "edge-secl-report.html"
    ),
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write one HTML file with each task's accuracy, mistakes and cost."""
    from edge_secl.api.exporting import write_outside
    from edge_secl.api.overview import status
    from edge_secl.report import render
    from edge_secl.store import Store

    found = status(store)
    write_outside(Store(store), output, [render(found).encode()])
    if as_json:
        print_json({"path": str(output), "version": found["version"]})
    else:
        say(f"Wrote {output}, on version {found['version']}.")
