"""How well methods caption: measures, held-out splits and reports."""

from gcapdb.evaluation.measures import Evaluation
from gcapdb.evaluation.trials import cross_validate, evaluate

__all__ = ["Evaluation", "cross_validate", "evaluate"]
