"""What `learn` and `eval` say of a defect task."""

from edge_secl.core.text import LISTED, Table, Text, percent
from edge_secl.kinds.kind import Entry


def learned(result: Entry, costs: Text) -> Text:
    good = result["images"]["train"] - len(result["suspects"])
    text: Text = [
        f"Learned to find defects in {result['task']} from {good} good parts",
        f"  Expect    about {result['rejected']:.0%} of good parts to be rejected",
    ]
    if bad := result["bad"]:
        text.append(f"  Caught    {bad['caught']} of the {bad['images']} bad parts that set the pass mark")
    text += costs
    if suspects := result["suspects"]:
        text.append("These look defective, and were not learned. If they are good, give them to `teach --label good`:")
        text += [f"  {suspect['path']} (score {suspect['score']:.2f})" for suspect in suspects[:LISTED]]
    if len(suspects) > LISTED:
        text.append(f"  and {len(suspects) - LISTED} more; --json lists them all.")
    return text


def scores(result: Entry, common: Text) -> Text:
    by_pixel = "" if result["pixel_auroc"] is None else f", and {percent(result['pixel_auroc'])} by pixel"
    text: Text = [f"  AUROC     {percent(result['auroc'])}{by_pixel}"]
    if result["located"] is not None:
        text.append(f"  Located   the first box touches the mask in {percent(result['located'])} of those with a box")
    rows = [(name, x["images"], percent(x["caught"]), percent(x["auroc"])) for name, x in result["flaws"].items()]
    text += common
    return [*text, "", Table(("Flaw", "Images", "Caught", "AUROC"), rows)] if rows else text
