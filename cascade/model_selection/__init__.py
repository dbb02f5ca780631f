"""Choose the small model and its verifier among the candidates."""

lazy from cascade.model_selection.ranking import compare_candidates
lazy from cascade.model_selection.result import CandidateRanking, RankedModel

__all__ = ["CandidateRanking", "RankedModel", "compare_candidates"]
