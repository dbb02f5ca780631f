"""Load a tier's router file, check it against the config, and reload it when it changes."""

import json
import logging
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from cascade.config.models import TierConfig
from cascade.errors import InputError
from cascade.gate.policies.escalation_policy import ConstantPolicy, EscalationPolicy, Policy
from cascade.gate.policies.served_model import ServedModel
from cascade.gate.trace import Reason
from cascade.router.metadata import FitMetadata
from cascade.router.model import Router
from cascade.utils.messages import truncate_repr

logger = logging.getLogger(__name__)

type _FileSignature = tuple[int, int, int, int]


class RouterLoader:
    """Keeps `policy` in sync with the router file of `tier`.

    `higher_tiers` and `served_models` are passed to `EscalationPolicy`. A router that was fitted
    at an address in `equivalent_servers` applies to this tier too. `extract` is the config's value,
    which is the only "python:" function that a router may import. `open_verifier` is called with
    the name of a router's verifier, and raises `InputError` if that cannot be called.
    """

    def __init__(
        self,
        tier: TierConfig,
        higher_tiers: Sequence[TierConfig],
        served_models: Mapping[str, ServedModel],
        *,
        drop_stop_token: bool,
        equivalent_servers: Collection[str] = (),
        extract: str | None = None,
        open_verifier: Callable[[str], object] | None = None,
        log_prefix: str = "",
    ) -> None:
        self._log_name = f"{log_prefix}{tier.name} tier"
        self._tier = tier
        self._higher_tiers = higher_tiers
        self._served_models = served_models
        self._drop_stop_token = drop_stop_token
        self._extract = extract
        self._open_verifier = open_verifier
        self._addresses = set(map(_normalize_address, (tier.address, *equivalent_servers)))
        self.policy: Policy
        if tier.router_path is None:
            self._log_warning(
                f"ucci_{tier.name}_router is not set, so the gate accepts EVERY answer of this "
                "tier that is not empty, filtered, truncated or invalid, with no guarantee. "
                "Fit a router, and set that key under [router]."
            )
            self.policy = ConstantPolicy(Reason.NO_ROUTER)
        else:
            self._signature = _read_file_signature(tier.router_path)
            self.policy = self._load_policy(tier.router_path)

    def reload_if_changed(self) -> bool:
        """Replace `policy` and return True if the router file has changed. Costs one `stat`."""
        path = self._tier.router_path
        if path is None or (signature := _read_file_signature(path)) == self._signature:
            return False
        self._signature = signature
        self.policy = self._load_policy(path)
        return True

    def _load_policy(self, path: Path) -> Policy:
        try:
            router = Router.load(path, extract=self._extract)
        except InputError as error:
            is_missing = self._signature is None
            cause = f"{path} does not exist. `cascade fit` writes it." if is_missing else error
            self._log_warning(f"EVERY answer escalates. {cause}")
            return ConstantPolicy(Reason.ROUTER_MISSING if is_missing else Reason.ROUTER_INVALID)
        if reason := self._check_compatibility(path, router.metadata):
            return ConstantPolicy(reason, router)
        try:
            _ = router.extractor  # imports a "python:" function before any request needs it
            if router.verifier and self._open_verifier:
                self._open_verifier(router.verifier.name)
        except InputError as error:
            self._log_warning(f"EVERY answer escalates. {path}: {error} Then restart the gate.")
            return ConstantPolicy(Reason.ROUTER_INVALID, router)
        logger.info("%s: gated by %s, id %s, %r.", self._log_name, path, router.fit_id, router)
        self._log_server_differences(path, router.metadata)
        return EscalationPolicy(router, self._tier, self._higher_tiers, self._served_models)

    def _check_compatibility(self, path: Path, metadata: FitMetadata) -> Reason | None:
        """Log and return the reason why the router applies to no answer of this tier, if any."""
        stage = self._tier.stage
        if metadata.dropped:
            self._log_warning(f"the fit in {path} dropped this tier, so requests skip it.")
            return Reason.DROPPED
        if metadata.stage not in (None, stage):
            self._log_warning(
                f"EVERY answer escalates: the stage of {path} must be {stage!r}; got "
                f"{truncate_repr(metadata.stage)}. Use a router fitted with stage={stage!r}."
            )
            return Reason.ROUTER_INVALID
        if metadata.server.drop_stop_token not in (None, self._drop_stop_token):
            self._log_warning(
                f"EVERY answer escalates: {path} was fitted with ucci_drop_stop_token = "
                f"{str(not self._drop_stop_token).lower()}. "
                "Set that value under [router], or collect and fit again."
            )
            return Reason.OTHER_STOP_TOKEN
        # A model's name does not identify its weights or the software that computes its logprobs.
        if metadata.scope is not None and self._is_other_server(metadata):
            self._log_warning(
                f"EVERY answer escalates: {path} was fitted on another server. If "
                f"{self._tier.address} runs the same software and weights, set equivalent_servers "
                f"= [{json.dumps(metadata.server.address)}] under [serving]. "
                "Otherwise collect and fit again."
            )
            return Reason.OTHER_SERVER
        return None

    def _log_server_differences(self, path: Path, metadata: FitMetadata) -> None:
        """Warn of a model name or address that differs from the fit's but may be equivalent."""
        if metadata.models.small not in (None, self._tier.model):
            self._log_warning(
                f"{path} was fitted for the model {truncate_repr(metadata.models.small)}, but "
                f"this tier requests {self._tier.model!r}. Answers escalate unless the server "
                "reports the fitted name."
            )
        if self._is_other_server(metadata):  # a router without a scope
            self._log_warning(
                f"{path} was fitted on another server, {truncate_repr(metadata.server.address)}. "
                f"If {self._tier.address} runs other software or weights, collect and fit again."
            )

    def _is_other_server(self, metadata: FitMetadata) -> bool:
        address = metadata.server.address
        return address is not None and _normalize_address(address) not in self._addresses

    def _log_warning(self, message: str) -> None:
        logger.warning("%s: %s", self._log_name, message)


def _normalize_address(address: str) -> str:
    """Return `address` without the differences in spelling that cannot select another server."""
    address = re.sub(r"//(localhost|\[::1\]|0\.0\.0\.0)(?=[:/]|$)", "//127.0.0.1", address)
    return address.rstrip("/").removesuffix("/chat/completions")


def _read_file_signature(path: Path) -> _FileSignature | None:
    """Return a value that changes when the file is edited or replaced; None if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
