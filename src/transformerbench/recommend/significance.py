"""Whether one classifier really scores better than others on the same held-out rows."""

from collections.abc import Sequence

from transformerbench.classify.leads import Lead, fold_lead
from transformerbench.measure.statistics import holm
from transformerbench.recommend.scores import PooledScores


def leads_over(ours: PooledScores, others: Sequence[PooledScores]) -> list[Lead]:
    """One paired test for each of `others`, corrected for the number of tests."""
    leads = [lead_over(ours, other) for other in others]
    adjusted = holm([lead.p for lead in leads])
    return [lead._replace(p_adjusted=p) for lead, p in zip(leads, adjusted, strict=True)]


def lead_over(ours: PooledScores, theirs: PooledScores) -> Lead:
    return fold_lead(ours.task, ours.metric, ours.by_fold, theirs.by_fold)
