"""An evaluation's figures in words and table rows, the same in the terminal and in the report."""

from typing import Any

from flawline.verdicts import ANOMALY


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


def class_table(figures: dict[str, Any]) -> list[list[str]]:
    """Like the functions below, for `Evaluation.to_json()`. The first row holds the heads."""
    keys = ("labels", "precision", "recall", "f_beta", "ap50", "ap50_95", "ng_threshold")
    heads = ["class", "labels", "precision", "recall", f"F{figures['beta']:g}", "AP50", "AP50-95", "NG from"]
    return [heads, *([label, *(figure(row[key]) for key in keys)] for label, row in figures["classes"].items())]


def sweep_table(figures: dict[str, Any]) -> list[list[str]]:
    sweep, names = figures["iou_sweep"], {"precision": "precision", "recall": "recall", "map": "mAP"}
    return [["IoU", *sweep], *([name, *(figure(at[key]) for at in sweep.values())] for key, name in names.items())]


def sentences(figures: dict[str, Any]) -> list[str]:
    lines = [] if figures.get("auroc") is None else [f"Image AUROC {figure(figures['auroc'])}"]
    if names_defects(figures):
        rotated = " (rotated boxes)" if figures["boxes"] == "rotated" else ""
        lines.insert(0, f"mAP50 {figure(figures['map50'])}, mAP50-95 {figure(figures['map50_95'])}{rotated}")
    else:
        limits = figures["classes"][ANOMALY]
        lines.append("REVIEW starts at a score of {review_threshold:g}, and NG at {ng_threshold:g}.".format(**limits))
    lines.append("Judged right: {count} of {of} images ({rate:.1%}).".format(**figures["judged_right"]))
    return lines + mistakes(figures)


def names_defects(figures: dict[str, Any]) -> bool:
    """An anomaly model does not, and its regions are too rough to be judged by their overlap with labels."""
    return list(figures["classes"]) != [ANOMALY]


def mistakes(figures: dict[str, Any]) -> list[str]:
    escapes, overkill, verdicts = figures["escapes"], figures["overkill"], figures["verdicts"]
    lines = []
    if skipped := verdicts["bad"]["NOT_INSPECTED"] + verdicts["good"]["NOT_INSPECTED"]:
        lines.append(f"Not inspected: {skipped} of {figures['images']} images.")
    if escapes["of"]:
        lines.append(
            f"Escapes: {escapes['count']} of {escapes['of']} bad images pass as OK ({escapes['rate']:.1%}); "
            f"{verdicts['bad']['REVIEW']} go to REVIEW."
        )
    else:
        lines.append("Escapes: not measured, as there were no bad parts.")
    if overkill["of"]:
        lines.append(
            f"Overkill: {overkill['count']} of {overkill['of']} good images are NG ({overkill['rate']:.1%}); "
            f"{verdicts['good']['REVIEW']} go to REVIEW."
        )
    else:
        lines.append("Overkill: not measured, as there were no good parts. Add some, with empty labels.")
    return lines
