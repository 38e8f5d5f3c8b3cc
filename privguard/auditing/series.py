"""The guarantee that a report states for a model with releases before it: that of all of them together."""

from dataclasses import dataclass
from typing import Self

from privguard.auditing.target import Target
from privguard.bundle.manifest import EarlierRelease
from privguard.bundle.series import composed_guarantee, distinct, releases_through
from privguard.rendering.results import MembershipResult
from privguard.report.schema import Guarantee, Series
from privguard.settings.audit import AuditSettings


@dataclass(frozen=True)
class Together:
    releases: int
    guarantee: Guarantee | None
    unnamed: int

    @classmethod
    def of(cls, target: Target, settings: AuditSettings) -> Self | None:
        """Of those that its bundle names and those that --previous does, or None if there are none."""
        bundle = target.bundle
        if settings.previous is None and not (bundle and bundle.manifest.previous):
            return None
        own = releases_through(bundle) if bundle else [EarlierRelease(sha256=None)]
        releases = distinct([*([] if settings.previous is None else releases_through(settings.previous)), *own])
        if len(releases) == 1:
            return None
        return cls(len(releases), composed_guarantee(releases, settings.fprs), len(releases) - len(own))

    def stated_in(self, report: MembershipResult) -> MembershipResult:
        """The attacks have tested the release's own claim by now."""
        point, claim = report.point(), self.guarantee
        series = Series(releases=self.releases, alone=point.guarantee, unnamed=self.unnamed)
        point = point.model_copy(update={"guarantee": claim, "epsilon": claim.epsilon if claim else None})
        return report.model_copy(update={"points": [point], "series": series})
