"""A router: a calibration curve from a score to an error probability, and a threshold on it."""

import copy
import hashlib
import json
import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self

import msgspec

from cascade.comparison.extractor import AnswerExtractor
from cascade.comparison.user_functions import select_trusted_name, trust_name
from cascade.errors import InputError
from cascade.io.files import SHARED_MODE, PathLike, read_text, replace_file
from cascade.router.metadata import FitMetadata
from cascade.router.schema import (
    CALIBRATOR_KEY_BY_FORMAT,
    CASCADE_FORMAT,
    COST_MODEL,
    FORMAT_VERSION,
    LEARNED_V1_FORMAT,
    UCCI_FORMAT,
    AnswerDefinition,
    CascadeParameters,
    LearnedV1Parameters,
    UcciParameters,
    parse_router_parameters,
)
from cascade.signals.base import Signal, UncertaintySignal
from cascade.signals.inputs import SignalInput
from cascade.signals.learned import LearnedSignal
from cascade.signals.learned_v1 import LearnedSignalV1
from cascade.utils.messages import truncate_repr
lazy from cascade.llm.completion import ParsedCompletion
lazy from cascade.llm.validation import validate_answer

_FIT_ID_LENGTH = 12
_INVALID_FILE_FIX = "Write the file again with `cascade fit`."


class _SupportsLessEqual[Result](Protocol):
    def __le__(self, other: float, /) -> Result: ...


def is_within_threshold[Result](
    error_probability: _SupportsLessEqual[Result], theta: float
) -> Result:
    """Return whether an answer is kept. It escalates if `error_probability > theta`, or is NaN.

    The gate calls this with a float and the fit with an array, so that both apply one rule.
    """
    return error_probability <= theta


class RouterDecision(msgspec.Struct, frozen=True, gc=False):
    """A router's decision on one answer."""

    error_probability: float | None  # p_hat; None if the answer has no score
    escalates: bool
    # The cause of a missing score, unless it is the pre-router or the token cap.
    is_extraction_failed: bool = False
    missing_inputs: tuple[str, ...] = ()


class Router:
    """Decide whether a small model's answer is kept or escalated.

    Use `Router.load` to read a router file. Saving a router preserves all keys of the document,
    including unknown ones.

    Parameters
    ----------
    document : mapping
        The parsed JSON of a router file.
    source : str or path-like, default="router"
        The location to name in error messages.
    extract : str, optional
        As for `Router.load`.

    Attributes
    ----------
    signal : Signal
        The signal that scores an answer. Its `name` is "u" or "learned", and an answer
        that lacks one of its `required_inputs` escalates.
    extract : str or None
        The part of an answer that the router extracts. An answer without it escalates.
    compare : str
        The normalization of that part.
    token_cap : int or None
        The `max_tokens` of the small model's call. A reply that reaches it escalates.
    verifier : Verifier or None
        The `name` and `model` of the candidate that is called at the same time as the small model.
    is_ucci_format : bool
        Whether u alone determines the decision, so that UCCI's readers accept the file.
    x, y : tuple of float
        The knots of the calibration curve: scores, and their error probabilities.
    theta : float
        The threshold. An answer escalates if its error probability is greater.
    c_small, c_large : float
        The costs of one call to the small model and to the large model.

    Raises
    ------
    InputError
        If `document` is not a valid router.
    """

    def __init__(
        self,
        document: Mapping[str, Any],
        *,
        source: PathLike = "router",
        extract: str | None = None,
    ) -> None:
        try:
            parameters = parse_router_parameters(document)
        except ValueError as error:
            raise InputError(f"{source}: {error}. {_INVALID_FILE_FIX}") from error
        self._document = copy.deepcopy(dict(document))
        self.is_ucci_format = isinstance(parameters, UcciParameters)
        self.signal: Signal = UncertaintySignal()
        self.extract: str | None = None
        self.compare = "exact"
        if isinstance(parameters, LearnedV1Parameters):
            self.signal = parameters.model
        elif isinstance(parameters, CascadeParameters):
            self.compare = parameters.answer.compare
            if stored_extract := parameters.answer.extract:
                trusted_extract = trust_name(extract, Path()) if extract else None
                self.extract = select_trusted_name(stored_extract, trusted_extract)
            if parameters.model is not None:
                self.signal = LearnedSignal(
                    parameters.model,
                    self.extract,
                    self.compare,
                    parameters.large_cost_model,
                    parameters.calls,
                )
        self.token_cap = self.signal.call_policy.token_cap
        self.verifier = self.signal.call_policy.verifier
        self.x, self.y = parameters.calibrator.x, parameters.calibrator.y
        self.theta = parameters.theta
        self.c_small = parameters.c_small
        self.c_large = parameters.c_large

    def __repr__(self) -> str:
        return f"Router(signal={self.signal.name!r}, theta={self.theta:.4g}, knots={len(self.x)})"

    @classmethod
    def load(cls, path: PathLike, *, extract: str | None = None) -> Self:
        """Read a router file.

        Parameters
        ----------
        path : str or path-like
            A file written by `cascade fit` or by ucci-router.
        extract : str, optional
            The "python:module:function" that the router may import, if it was fitted with that
            function. A router file alone never causes an import.

        Returns
        -------
        Router

        Raises
        ------
        InputError
            If the file cannot be read, or is not a valid router file.
        """
        text = read_text(path)
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: not valid JSON ({error}). {_INVALID_FILE_FIX}") from error
        return cls(document, source=path, extract=extract)

    @classmethod
    def from_fit(
        cls,
        *,
        x: Sequence[float],
        y: Sequence[float],
        theta: float,
        c_small: float,
        c_large: float,
        tau: float | None,
        grid_step: float,
        signal: Signal,
        metadata: FitMetadata,
        created_by: str,
        extract: str | None = None,
        compare: str = "exact",
        is_validated: bool = False,
    ) -> Self:
        """Create a router from the results of a fit.

        `is_validated` is whether the fit escalated answers that break their request's schema or
        tools. That, an `extract` or a learned signal selects a format that UCCI's readers refuse.
        A learned signal has its own `extract` and `compare`.
        """
        weights = cost_weights = None
        if isinstance(signal, LearnedSignal):
            weights, extract, compare = signal.weights, signal.extract, signal.compare
            cost_weights = signal.cost_weights
        file_format, format_keys = UCCI_FORMAT, dict[str, Any]()
        if isinstance(signal, LearnedSignalV1):
            file_format, format_keys = LEARNED_V1_FORMAT, {"model": signal}
        elif weights or extract or is_validated:
            file_format = CASCADE_FORMAT
            format_keys = {
                "answer": AnswerDefinition(extract and str(extract), compare),
                "required_inputs": signal.required_inputs,
                "model": weights,
                "large_cost_model": cost_weights,
                "calls": signal.call_policy,
            }
        document: dict[str, Any] = {
            "format": file_format,
            "version": FORMAT_VERSION,
            "theta": theta,
            "c_small": c_small,
            "c_large": c_large,
            "cost_model": COST_MODEL,
            "tau": tau,
            "grid_step": grid_step,
            "created_by": created_by,
            "fit": metadata.to_json(),
            CALIBRATOR_KEY_BY_FORMAT[file_format]: {"x": list(x), "y": list(y)},
            **format_keys,
        }
        # The hook is for numpy floats.
        return cls(msgspec.to_builtins(document, enc_hook=float), extract=extract)

    def trust_extract(self, extract: str | None) -> Self:
        """Return a copy that may import the function `extract`, as if passed to `load`."""
        return type(self)(self._document, extract=extract)

    def to_json(self) -> bytes:
        """Return the content of the router file."""
        return json.dumps(self._document, indent=1).encode() + b"\n"

    def save(self, path: PathLike) -> None:
        """Write the router file to `path`, replacing any existing file atomically."""
        with replace_file(path, SHARED_MODE) as file:
            file.write(self.to_json())

    @cached_property
    def metadata(self) -> FitMetadata:
        """What the file records about the fit that produced it."""
        return FitMetadata.from_json(self._document.get("fit"))

    @cached_property
    def extractor(self) -> AnswerExtractor:
        """The definition of an answer. Raises `InputError` if its function cannot be imported."""
        if isinstance(self.signal, LearnedSignal):
            return self.signal.extractor
        return AnswerExtractor(self.extract, self.compare)

    @cached_property
    def fit_id(self) -> str:
        """The id that the router files of one fit share. It is safe to use in an HTTP header.

        For a file that records none, it is derived from the file's content.
        """
        metadata = self.metadata
        if metadata.fit_id is not None:
            is_valid = re.fullmatch(r"[\w-]{1,64}", metadata.fit_id, re.ASCII)
            return metadata.fit_id if is_valid else compute_id(metadata.fit_id)
        if metadata.is_joint:  # these values are equal in the two files of a joint fit
            return compute_id([metadata.snapshot.sha256, metadata.options, metadata.validation])
        return compute_id(self._document)

    def predict_error_probability(self, score: float) -> float:
        """Return p_hat, the value of the calibration curve at `score`.

        The operations are those of `numpy.interp`, in the same order, so that a p_hat equal to
        `theta` is decided as in the fit and in ucci-router.
        """
        x, y = self.x, self.y
        left = bisect_right(x, score) - 1
        if left < 0:
            return y[0]
        if left == len(x) - 1 or x[left] == score:
            return y[left]
        return (y[left + 1] - y[left]) / (x[left + 1] - x[left]) * (score - x[left]) + y[left]

    def is_pre_routed(self, prompt: str | None, system_prompt: str | None = None) -> bool:
        """Return whether a request escalates without a call to the small model or the verifier."""
        return self.signal.call_policy.is_pre_routed(prompt, system_prompt)

    def evaluate_completion(
        self,
        completion: ParsedCompletion,
        prompt: str,
        *,
        system_prompt: str | None = None,
        verifier_completion: ParsedCompletion | None = None,
    ) -> RouterDecision:
        """Apply `evaluate_input` to a live answer, decoding only what the signal reads.

        `verifier_completion` is None if the verifier's call failed, or another model answered it.
        """
        signal_input = SignalInput.from_completion(
            completion,
            prompt,
            self.signal.read_inputs,
            system_prompt=system_prompt,
            verifier=self.verifier,
            verifier_completion=verifier_completion,
        )
        return self.evaluate_input(signal_input)

    def evaluate_input(self, signal_input: SignalInput) -> RouterDecision:
        """Return an answer's error probability, and whether it escalates.

        This extracts the answer's value, but does not validate the answer against its request.
        """
        _validate_u(signal_input.u)
        score = self.signal.compute_score(signal_input)
        if score is None and (
            self.is_pre_routed(signal_input.prompt, signal_input.system_prompt)
            or self.signal.call_policy.reaches_token_cap(signal_input.completion_tokens)
        ):
            return RouterDecision(None, escalates=True)
        # A learned signal gives a score only if the extraction succeeds.
        is_unchecked = self.extract and (score is None or self.signal.name == "u")
        if is_unchecked and not self.extractor.normalize(signal_input.answer):
            return RouterDecision(None, escalates=True, is_extraction_failed=True)
        if score is None:
            missing_inputs = tuple(signal_input.list_missing_inputs(self.signal.required_inputs))
            return RouterDecision(None, True, not missing_inputs, missing_inputs)
        # float() keeps the arithmetic in double precision if u is a numpy float32.
        error_probability = self.predict_error_probability(float(score))
        is_kept = is_within_threshold(error_probability, self.theta)
        return RouterDecision(error_probability, escalates=not is_kept)

    def escalates(self, u: float | None) -> bool:
        """Return whether an answer with uncertainty `u` must be escalated.

        Parameters
        ----------
        u : float or None
            The result of `cascade.uncertainty`. None always escalates.

        Returns
        -------
        bool

        Raises
        ------
        InputError
            If `u` is not between 0 and 1, or if the router needs more than u, which
            requires `escalates_row`.
        """
        if not self.is_ucci_format:
            raise InputError(
                "escalates(u) requires a router that decides on u alone; this one, with "
                f"signal={self.signal.name!r}, also reads the answer. Call escalates_row(row)."
            )
        return self.evaluate_input(SignalInput(u=u)).escalates

    def escalates_row(self, row: Mapping[str, Any]) -> bool:
        """Return whether the answer in an observation or a pair must be escalated.

        Parameters
        ----------
        row : mapping
            A row with the key `u`. A router that needs more than u reads `prompt`, `answer` (or
            `small_answer`), `finish_reason`, `top2_logprobs`, `tokens`, `token_logprobs`,
            `system_prompt`, `prompt_tokens`, `completion_tokens`, `request_options`, and its
            verifier's answer under `candidates`.

        Returns
        -------
        bool
        """
        signal_input = SignalInput.from_mapping(row, self.signal.read_inputs, self.verifier)
        if self.evaluate_input(signal_input).escalates:
            return True
        options = None if self.is_ucci_format else row.get("request_options")
        return isinstance(options, Mapping) and bool(validate_answer(signal_input.answer, options))


def assign_fit_id(routers: Sequence[Router]) -> list[Router]:
    """Return copies of the routers of one fit, with a `fit_id` that is a digest of them all.

    The digest excludes `fitted_at` and `partner_path`, so repeating a fit gives the same id.
    """
    documents = [router._document for router in routers]
    fit_id = compute_id(
        [document | {"fit": _select_identity(document["fit"])} for document in documents]
    )
    return [
        Router(document | {"fit": document["fit"] | {"fit_id": fit_id}}, extract=router.extract)
        for router, document in zip(routers, documents, strict=True)
    ]


def _select_identity(fit: Mapping[str, Any]) -> dict[str, Any]:
    return {key: fit[key] for key in fit.keys() - {"fit_id", "fitted_at", "partner_path"}}


def is_mixed_set(routers: Sequence[Router]) -> bool:
    """Return whether one of `routers` is from a joint fit, and another is from a different fit."""
    has_joint_router = any(router.metadata.is_joint for router in routers)
    return has_joint_router and len({router.fit_id for router in routers}) > 1


def compute_id(value: object) -> str:
    """Return a short digest of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:_FIT_ID_LENGTH]


def _validate_u(u: Any) -> None:
    try:
        is_valid = u is None or (not isinstance(u, bool) and 0 <= u <= 1)
    except TypeError:
        is_valid = False
    if not is_valid:
        raise InputError(
            f"u must be a number between 0 and 1, or None if unknown; got {truncate_repr(u)}."
        )
