"""The command line: parse, call, print. Each command imports what it needs when it runs, to keep start-up short."""

import os
import sys

import typer

from edge_secl.cli import bridge, checking, device, editing, learning, serving, teaching, using, watching
from edge_secl.cli.output import complain
from edge_secl.errors import EdgeSeclError

app = typer.Typer(
    help="Learn image tasks one after another on a small device, and forget none.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(learning.learn)
app.command()(teaching.teach)
app.command()(using.predict)
app.command("eval")(using.evaluate)
app.command()(checking.review)
app.command()(checking.tune)
app.command()(using.status)
app.command()(serving.serve)
app.command(context_settings=watching.CONTEXT)(watching.watch)
app.command()(serving.export)
app.command()(serving.report)
app.command()(bridge.bridge)
app.command()(editing.rename)
app.command()(editing.threshold)
app.command()(editing.rollback)
app.command()(editing.forget)
app.command()(editing.merge)
app.command()(device.doctor)
app.command()(learning.demo)
app.command()(learning.fetch_trunk)


def main() -> None:
    # numpy's matrices here are small, and each of its threads would spin beside onnxruntime's and take a buffer.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="edge-secl")
    except EdgeSeclError as error:
        complain("Error", str(error))
        sys.exit(error.exit_code)
    except OSError as error:
        complain("Error", f"{error}. Mend that, and run the command again.")
        sys.exit(1)
