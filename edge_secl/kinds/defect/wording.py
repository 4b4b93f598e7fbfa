"""What `learn` and `eval` say of a defect task."""

from edge_secl.core.text import LISTED, Step, Table, Text, number_of, percent
from edge_secl.kinds.kind import Entry

NEXT_STEPS = (
    Step("See where a part is flawed", "predict PHOTO --task {task} --draw maps"),
    Step("Test it on good and bad parts", "eval {images} --name {task}"),
    Step("Inspect a moving belt", "watch CAMERA --find motion --task {task}"),
)


def learned(result: Entry) -> Text:
    good = result["images"]["train"] - len(result["suspects"])
    text: Text = [
        f"Learned to find defects in {result['task']} from {good} good parts",
        f"  Expect    about {result['rejected']:.0%} of good parts to be rejected",
    ]
    if bad := result["bad"]:
        text.append(f"  Caught    {bad['caught']} of the {bad['images']} bad parts that set the pass mark")
    else:
        text.append("  Caught    not known yet, because it was not tried on any bad part")
    if suspects := result["suspects"]:
        text.append("These look defective, and were not learned. If they are good, give them to `teach --label good`:")
        text += [f"  {suspect['path']} (score {suspect['score']:.2f})" for suspect in suspects[:LISTED]]
    if len(suspects) > LISTED:
        text.append(f"  and {len(suspects) - LISTED} more; --json lists them all.")
    return text


def extended(result: Entry) -> Text:
    images, right = result["lesson"]["images"], result["lesson"]["right"]
    return [
        f"Extended {result['task']} with {number_of(images, 'picture')}",
        f"  Right     {right} of those {images} now get the right verdict",
    ]


def scores(result: Entry, common: Text) -> Text:
    meaning = "" if result["auroc"] is None else ": the chance that a bad part scores higher than a good one"
    by_pixel = "" if result["pixel_auroc"] is None else f"; {percent(result['pixel_auroc'])} for single pixels"
    text: Text = [f"  AUROC     {percent(result['auroc'])}{meaning}{by_pixel}"]
    if result["located"] is not None:
        text.append(f"  Located   {percent(result['located'])} of the first boxes touch the flaw that the mask shows")
    rows = [(name, x["images"], percent(x["caught"]), percent(x["auroc"])) for name, x in result["flaws"].items()]
    text += common
    return [*text, "", Table(("Flaw", "Images", "Caught", "AUROC"), rows)] if rows else text
