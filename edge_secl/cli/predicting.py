"""`predict`."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from edge_secl.cli.options import JsonOption, ModelOption, RegionOption, StoreOption, TaskOption
from edge_secl.cli.output import complain, print_json, say
from edge_secl.cli.startup import importing
from edge_secl.cli.using import repaired
from edge_secl.core.framing import Box
from edge_secl.errors import ImageError, InputError

if TYPE_CHECKING:
    from edge_secl.data.images.sources import Source
    from edge_secl.inference.cutting import Part
    from edge_secl.kinds.answers import Prediction

Line = tuple[dict[str, Any], str]  # as JSON, and in words


def predict(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Images, or folders of them.")],
    task: TaskOption = None,
    region: RegionOption = None,
    find: Annotated[
        str | None, Option(metavar="TASK", help="Cut out each object that this task finds, and have --task judge it.")
    ] = None,
    save_parts: Annotated[Path | None, Option(metavar="DIR", help="Save what --find cuts out in this folder.")] = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Draw each answer's boxes or heat map on its picture, in this folder.")
    ] = None,
    heatmaps: Annotated[Path | None, Option(metavar="DIR", help="The same as --draw.")] = None,
    unsure: Annotated[
        bool, Option("--unsure", help="With --json: also list the objects that the task is too unsure of to count.")
    ] = False,
    store: StoreOption = None,
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Answer for image files: their class, their flaws or the objects in them.

    If an image cannot be read, it answers for the others and then exits with 2.
    """
    with importing():
        from edge_secl.data.labels.listing import list_images
        from edge_secl.inference.predictor import Predictor, each_of
        from edge_secl.kinds.answers import ERROR

    if save_parts and not find:
        raise InputError("--save-parts saves what --find cuts out. Give --find a task that finds objects.")
    # Each image runs on one core, so that its answer is the same to the last bit however many others are asked for.
    predictor, failed = Predictor(repaired(store, model), threads=1), False
    drawn = saved = None
    if find or draw or heatmaps:
        from edge_secl.api.drawn_files import DrawnFiles, PictureFiles
        from edge_secl.inference.cutting import parts_in, require_finder

        if find:
            require_finder(predictor, find)
            predictor.views_for(task or find)
        if folder := draw or heatmaps:
            drawn = DrawnFiles(folder, paths, "--draw" if draw else "--heatmaps", predictor, find or task)
        saved = save_parts and PictureFiles(save_parts, paths, "--save-parts")

    def whole(source: "Source", answer: "Prediction") -> Iterator[Line]:
        file = drawn.write(source, answer) if drawn else None
        keys = asdict(answer.without_heatmap()) | ({"unsure": getattr(answer, "unsure", None)} if unsure else {})
        keys |= {"drawn_file" if draw else "heatmap_file": str(file)} if file else {}
        yield keys, _in_words(answer, named=bool(task)) + (f", drawn in {file}" if file else "")

    def each_part(source: "Source", parts: list["Part"]) -> Iterator[Line]:
        extra = {"drawn_file": str(drawn.write_parts(source, parts))} if drawn else {}
        files = saved.write(source, {f"{i:03}": x.picture for i, x in enumerate(parts, 1)}) if saved else []
        if not parts:
            complain("Warning", f"{source}: {find} finds no object, so nothing is judged.")
        for number, part in enumerate(parts, 1):
            keys, words = _part_line(number, part)
            yield keys | extra | ({"part_file": str(files[number - 1])} if files else {}), words

    lines: Callable[[Source, Any], Iterator[Line]] = each_part if find else whole
    results: Iterator[tuple[Source, Any]]
    if find:
        box = None if region is None else Box.parse(region)
        results = each_of(list_images(paths), lambda x: parts_in(predictor, x, find, [task] if task else [], box))
    else:
        results = predictor.predict_each(list_images(paths), task, region=region, heatmap=bool(drawn) or unsure)
    for source, result in results:
        if isinstance(result, ImageError):
            failed = True
            if as_json:
                print_json({"path": str(source), "error": str(result), "reason": ERROR})
            complain("Error", f"{source}: {result}")
            continue
        for keys, words in lines(source, result):
            print_json({"path": str(source), **keys}) if as_json else say(f"{source}: {words}")
    raise Exit(2 if failed else 0)


def _in_words(answer: "Prediction", named: bool) -> str:
    notes = answer.details() + answer.why() + ([f"task {answer.task}"] if answer.task and not named else [])
    return f"{answer.headline()} ({', '.join(notes)})"


def _part_line(number: int, part: "Part") -> Line:
    found: dict[str, Any] = dict(part.found)
    box = {key: found.pop(key) for key in Box._fields}
    keys, words = {"part": number, "box": box, "found": found}, f"part {number}, {found['label']} at {Box(**box)}"
    for answer in part.answers:
        keys, words = asdict(answer) | keys, f"{words}: {_in_words(answer, named=True)}"
    return keys, words
