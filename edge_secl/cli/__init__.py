"""The command line: parse, call, print. Each command imports what it needs when it runs, to keep start-up short."""

import os
import sys
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from edge_secl.cli import bridge, checking, demo, editing, learning, predicting, serving, teaching, using, watching
from edge_secl.cli.output import complain
from edge_secl.device.faults import is_out_of_memory
from edge_secl.errors import BudgetError, EdgeSeclError

JOBS: dict[str, dict[str, Callable[..., None]]] = {
    "Learn": {"demo": demo.demo, "samples": demo.samples, "learn": learning.learn, "teach": teaching.teach},
    "Answer": {"predict": predicting.predict, "watch": watching.watch, "serve": serving.serve, "bridge": bridge.bridge},
    "Check": {
        "eval": using.evaluate,
        "review": checking.review,
        "tune": checking.tune,
        "lessons": teaching.lessons,
        "status": using.status,
        "report": serving.report,
        "history": watching.history,
    },
    "Change the model": {
        "undo": teaching.undo,
        "approve": teaching.approve,
        "rename": editing.rename,
        "threshold": editing.threshold,
        "rollback": editing.rollback,
        "forget": editing.forget,
        "merge": editing.merge,
    },
    "Set up and deploy": {"doctor": checking.doctor, "fetch-trunk": learning.fetch_trunk, "export": serving.export},
}


class ByJob(TyperGroup):
    """Lists the commands under their jobs. typer does that only through rich, which is slow to import."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for job, names in JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])


class InSections(TyperCommand):
    """Lists a command's options under the titles that `options.section` gave them, likewise without rich."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                title = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.capitalize()}s"
                sections.setdefault(title, []).append(row)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


ABOUT = """Learn image tasks one after another on a small device, and forget none.

A task is one question about a picture: which class is this, is it flawed, or how many objects are in it? Tasks are
kept in a store, which is a folder that holds the model and no picture.

New here? Run `edge-secl demo`. `edge-secl COMMAND --help` explains a command."""

app = typer.Typer(
    cls=ByJob,
    help=ABOUT,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for _commands in JOBS.values():
    for _name, _command in _commands.items():
        app.command(_name, cls=InSections, context_settings=watching.CONTEXT if _name == "watch" else None)(_command)


def main() -> None:
    # numpy's matrices here are small, and each of its threads would spin beside onnxruntime's and take a buffer.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="edge-secl")
    except EdgeSeclError as error:
        complain("Error", str(error))
        sys.exit(error.exit_code)
    except Exception as error:  # onnxruntime's errors share no narrower base
        if is_out_of_memory(error):
            complain("Error", "Memory ran short. Stop another program, or raise `ulimit -v` if it is set.")
            sys.exit(BudgetError.exit_code)
        if not isinstance(error, OSError):
            raise
        complain("Error", f"The system refused: {error}. Put that right, and run the command again.")
        sys.exit(1)
