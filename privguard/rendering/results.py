"""Reports as the Python API returns them: the schema's, able to save and show themselves.

Drawing is imported on first use, so that reading a report needs no NumPy.
"""

import html
from os import PathLike
from typing import TYPE_CHECKING, Self, cast

from pydantic import PrivateAttr

from privguard.report.reading import AnyReport, load_report
from privguard.report.schema import MembershipReport
from privguard.report.updates import UpdatesReport
from privguard.verdict.findings import Verdict

if TYPE_CHECKING:
    import pandas as pd


class _Result:
    def save(self, folder: str | PathLike[str]) -> None:
        """Write report.json, the page and the plots."""
        from privguard.rendering.folder import write_report

        write_report(cast(AnyReport, self), folder)

    def to_frame(self) -> "pd.DataFrame":
        """One row per point."""
        import pandas as pd

        from privguard.rendering.rows import flat_rows

        return pd.DataFrame(flat_rows(cast(AnyReport, self)))

    def _repr_html_(self) -> str:
        """The page, in a frame so that its styles and a notebook's leave each other alone."""
        from privguard.rendering.folder import render_files

        page = html.escape(render_files(cast(AnyReport, self))["report.html"].decode())
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 60em; border: 0"></iframe>'


class MembershipResult(MembershipReport, _Result):
    """What `compare` and `audit` return."""

    _verdict: Verdict | None = PrivateAttr(None)

    @property
    def verdict(self) -> Verdict | None:
        """The gate's, if `audit` was given limits."""
        return self._verdict

    def with_verdict(self, verdict: Verdict) -> Self:
        judged = self.model_copy()
        judged._verdict = verdict
        return judged


class UpdatesResult(UpdatesReport, _Result):
    """What `audit_updates` returns."""


def read_report(path: str | PathLike[str]) -> MembershipResult | UpdatesResult:
    """The report in a folder or in a report.json."""
    stored = load_report(path)
    result = UpdatesResult if isinstance(stored, UpdatesReport) else MembershipResult
    return result(**dict(stored))
