"""`privguard gate`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, echo

from privguard.cli import options as o

_OUTPUT = "Output"


def gate(
    context: Context,
    report: Annotated[Path, Argument(metavar="REPORT", help="A report folder or its report.json.")],
    max_tpr: o.MaxTpr = None,
    fpr: Annotated[str | None, o.flag(o.LIMITS, "RATE", "The FPR of --max-tpr; 1% by default.")] = None,
    max_subgroup_tpr: Annotated[
        str | None, o.flag(o.LIMITS, "RATE", "The same for each class, and each subgroup of --by.")
    ] = None,
    max_auc: o.MaxAuc = None,
    max_epsilon: o.MaxEpsilon = None,
    max_delta: Annotated[
        float | None, o.flag(o.LIMITS, "DELTA", "The largest delta for --max-epsilon; 1e-5 by default.")
    ] = None,
    min_accuracy: o.MinAccuracy = None,
    max_gain: Annotated[
        list[str] | None,
        o.flag(
            o.LIMITS, "RATE", "For updates: on every attack's gain over its baseline, or as ATTACK=RATE. Repeatable."
        ),
    ] = None,
    policy: o.PolicyFile = None,
    defense: Annotated[str | None, o.flag(o.LIMITS, "SPEC", "Picks a point of a sweep.")] = None,
    update_size: Annotated[int | None, o.flag(o.LIMITS, "N", "Picks one update size; all by default.")] = None,
    artifact: Annotated[
        Path | None, o.flag(o.LIMITS, "FILE", "The model being released. A report for another is refused.")
    ] = None,
    queries_only: Annotated[
        bool | None, o.flag(o.LIMITS, None, "The model is served, and its files are not shared.", "--queries-only")
    ] = None,
    format: Annotated[
        str, o.flag(_OUTPUT, "NAME", "What to print: text (the default), json, junit or markdown.")
    ] = "text",
    json: Annotated[Path | None, o.flag(_OUTPUT, "FILE", "Also write the verdict as JSON.")] = None,
    junit: Annotated[Path | None, o.flag(_OUTPUT, "FILE", "Also write it as JUnit XML.")] = None,
    markdown: Annotated[Path | None, o.flag(_OUTPUT, "FILE", "Also append it as Markdown, for a job summary.")] = None,
) -> None:
    """Pass or block a release. Exits with 0 on a pass, 1 if a limit is exceeded, 3 if the evidence cannot decide.

    Example: privguard gate privguard-audit --max-tpr 10% --fpr 1% --artifact model.skops
    """
    from privguard.api.gate import gate
    from privguard.errors import InputError, blame, unknown
    from privguard.verdict.formats import FORMATS
    from privguard.verdict.policy import Finding, Verdict

    def write(verdict: Verdict) -> None:
        for name, file in {"json": json, "junit": junit, "markdown": markdown}.items():
            if file:
                with (
                    blame(f"Cannot write {file}"),
                    file.open("a" if name == "markdown" else "w", encoding="utf-8") as out,
                ):
                    print(FORMATS[name](verdict), file=out)

    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    try:
        verdict = gate(
            **{name: value for name, value in o.chosen(context.params).items() if name not in {*FORMATS, "format"}}
        )
    except InputError as error:  # an earlier run's passing file must not be left to speak for this one
        write(Verdict(str(report), (Finding("input", "undecided", str(error)),)))
        raise
    write(verdict)
    echo(FORMATS[format](verdict))
    raise Exit(verdict.exit_code)
