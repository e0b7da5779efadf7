"""An evaluation's figures in words and table rows, the same in the terminal and in the report."""

from typing import Any

CLASS_COLUMNS = {
    "labels": "labels",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "ap50": "AP50",
    "ap50_95": "AP50-95",
    "ng_threshold": "NG from",
}


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


def class_rows(figures: dict[str, Any]) -> list[list[str]]:
    """For `Evaluation.to_json()`, under the heads "class" and CLASS_COLUMNS."""
    return [[label, *(figure(row[key]) for key in CLASS_COLUMNS)] for label, row in figures["classes"].items()]


def sentences(figures: dict[str, Any]) -> list[str]:
    escapes, overkill, verdicts = figures["escapes"], figures["overkill"], figures["verdicts"]
    lines = [f"mAP50 {figure(figures['map50'])}, mAP50-95 {figure(figures['map50_95'])}"]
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
