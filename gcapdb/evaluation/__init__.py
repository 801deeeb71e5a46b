"""How well methods caption: measures, held-out splits and reports."""

from gcapdb.evaluation.compare import cross_validate, evaluate
from gcapdb.evaluation.measures import Evaluation

__all__ = ["Evaluation", "cross_validate", "evaluate"]
