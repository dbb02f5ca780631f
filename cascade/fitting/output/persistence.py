"""Write and read the files of a fit: each gated tier's router file, sidecar and snapshot."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
import numpy as np

from cascade.config.loader import ProjectConfig
from cascade.data.pair_table import PairTable, read_pairs
from cascade.data.splits import SPLITS
from cascade.errors import InputError
from cascade.fitting.dataset import UNKNOWN, UNUSED, FitDataset
from cascade.fitting.output.router_builder import build_routers, is_ucci_readable
from cascade.fitting.output.summary import FitSummary
from cascade.io.files import PathLike, require_distinct_output, translate_file_errors
from cascade.io.jsonl import encode_lines
from cascade.router.files import (
    MODE_BY_SUFFIX,
    SIDECAR_SUFFIX,
    SNAPSHOT_SUFFIX,
    add_suffix,
    find_fit_paths,
    find_written_path,
    get_companion_path,
    list_partner_paths,
    require_demo_destination,
    require_replaceable,
    select_joint_paths,
)
from cascade.router.model import Router, is_mixed_set
from cascade.router.profile import TrafficProfile
from cascade.router.versions import replace_routers
from cascade.schemas.demo import is_demo_row

_SIDECAR_BATCH_ROWS = 10_000


class _SidecarRow(msgspec.Struct, gc=False):
    """The field names are the JSON keys that ucci-router reads."""

    id: str | None
    u: float
    small_correct: int
    large_correct: int
    split: str


class FitOutput(NamedTuple):
    """The source of one set of router files."""

    summary: FitSummary
    dataset: FitDataset
    profile: TrafficProfile


def write_fit_files(
    path: Path,
    main: FitOutput,
    companion: FitOutput | None,
    input_paths: Sequence[PathLike],
    *,
    build_fallback: Callable[[], FitOutput],
    config: ProjectConfig | None = None,
) -> tuple[list[Path], list[Path]]:
    """Write all files of a fit, or none. Return the router files of `main` and of `companion`.

    An earlier fit's companion is always replaced: by `companion`, by `main` if that is certified
    on u, or else by the result of `build_fallback`.

    Raises `InputError` instead of overwriting one of `input_paths` or a file that is no router,
    and if a fit on the demo's data would replace a user's router or be served. `config` defaults
    to the config files that apply to the working directory and to `path`.
    """
    if not path.name or path.is_dir():
        raise InputError(f"{path}: this is a directory. Specify a file, such as router.json.")
    summary, dataset, _ = main
    is_joint = len(summary.decision_rules) > 1
    router_paths = select_joint_paths(path, config) if is_joint else [path]
    companion_paths = list(map(get_companion_path, router_paths))
    # A UCCI reader may be serving an earlier fit's companion, which must not become stale.
    is_on_u = is_ucci_readable(summary.decision_rules, dataset, summary.options)
    if companion is None and any(map(_is_companion_file, companion_paths)):
        companion = main if is_on_u and summary.is_certified else build_fallback()
    if companion is None:
        companion_paths = []
    all_paths = router_paths + companion_paths
    if len({router_path.resolve() for router_path in all_paths}) < len(all_paths):
        raise InputError(
            f"{path}: this fit writes {', '.join(map(str, all_paths))}, which must be different "
            "files. Rename the router file whose name ends in -u."
        )
    for router_path in all_paths:
        for suffix in MODE_BY_SUFFIX:
            require_distinct_output(add_suffix(router_path, suffix), *input_paths)
        require_replaceable(router_path)
    if is_demo_row(dataset.tier_pairs[0][0]):
        require_demo_destination(all_paths, config)

    with replace_routers(all_paths) as file_streams, ThreadPoolExecutor(1) as executor:
        # Compressing, hashing and writing release the GIL, so the sidecars are encoded meanwhile.
        snapshot_streams = [streams[SNAPSHOT_SUFFIX] for streams in file_streams]
        digest_future = executor.submit(write_snapshot, dataset, snapshot_streams)
        outputs = [main, companion] if companion else [main]
        output_tiers = product(outputs, range(len(router_paths)))
        for (output, tier), streams in zip(output_tiers, file_streams, strict=True):
            streams[SIDECAR_SUFFIX].writelines(_encode_sidecar(output.dataset, tier))
        digest = digest_future.result()
        routers = build_routers(*main, digest, list_partner_paths(router_paths))
        if companion:
            partner_paths = list_partner_paths(companion_paths)
            routers += build_routers(*companion, digest, partner_paths, routers[0].fit_id)
        for router, streams in zip(routers, file_streams, strict=True):
            streams[""].write(router.to_json())
    return router_paths, companion_paths


def _is_companion_file(path: Path, fit_id: str | None = None) -> bool:
    """Return whether `path` is a router on u that accompanies the fit `fit_id`, or any fit."""
    try:
        router = Router.load(path)
    except InputError:
        return False
    return router.metadata.is_companion and fit_id in (None, router.fit_id)


def read_companion_routers(routers: Mapping[Path, Router]) -> dict[Path, Router]:
    """Return the routers on u that were exported with `routers`, if they remain."""
    paths = list(map(get_companion_path, routers))
    fit_id = next(iter(routers.values())).fit_id
    if not all(_is_companion_file(other, fit_id) for other in paths):
        return {}
    companions = {other: Router.load(other) for other in paths}
    return {} if all(router.metadata.dropped for router in companions.values()) else companions


def write_snapshot(dataset: FitDataset, streams: Sequence[BinaryIO]) -> str:
    """Write the pairs as gzipped JSONL to each of `streams`, and return the SHA-256 hex digest."""
    digest = hashlib.sha256()
    for rows in dataset.tier_pairs:
        for content in rows.iter_gzip_members():
            digest.update(content)
            for stream in streams:
                stream.write(content)
    return digest.hexdigest()


def _encode_sidecar(dataset: FitDataset, tier: int) -> Iterator[bytes]:
    """Yield the sidecar's lines in batches, in the order of the pairs.

    ucci-router rejects null values, so only prompts with a u and both labels are included.
    """
    labels = dataset.correct[tier : tier + 2]
    is_complete = (labels != UNKNOWN).all(axis=0) & ~np.isnan(dataset.u[tier])
    prompts = np.flatnonzero(is_complete & (dataset.split != UNUSED))
    prompts = prompts[np.argsort(dataset.representative_indices[prompts])]
    row_ids = dataset.tier_pairs[tier].columns.id
    for start in range(0, len(prompts), _SIDECAR_BATCH_ROWS):
        batch = prompts[start : start + _SIDECAR_BATCH_ROWS]
        ids = row_ids[dataset.representative_indices[batch]].tolist()
        u = dataset.u[tier, batch].tolist()
        small_correct, large_correct = labels[:, batch].tolist()
        splits = [SPLITS[split] for split in dataset.split[batch].tolist()]
        rows = map(_SidecarRow, ids, u, small_correct, large_correct, splits, strict=True)
        yield encode_lines(rows)


def read_fit_routers(path: Path) -> dict[Path, Router]:
    """Return the routers of one fit by path.

    `path` is the path that was passed to `write_fit_files`, or one of the router files.
    """
    path = find_written_path(path)
    first_router = Router.load(path)
    if first_router.metadata.options is None:
        raise InputError(
            f"{path}: the router file has no fit.options, which only `cascade fit` records. "
            "Fit the router with that command."
        )
    router_paths = find_fit_paths(path, first_router.metadata)
    routers = [first_router if other == path else Router.load(other) for other in router_paths]
    if is_mixed_set(routers):
        raise InputError(
            f"{router_paths[0]} and {router_paths[1]} must be from one fit; got the ids "
            f"{routers[0].fit_id} and {routers[1].fit_id}. Fit again, or restore one fit with "
            "`cascade router rollback`."
        )
    if first_router.metadata.is_companion and all(router.metadata.dropped for router in routers):
        raise InputError(
            f"{path}: this router escalates every request, because its fit certified no router on "
            "u. Use the router file without -u in its name."
        )
    return dict(zip(router_paths, routers, strict=True))


def read_snapshot(routers: Mapping[Path, Router]) -> PairTable:
    """Return the pairs of a fit. Raise `InputError` unless they have each router's digest."""
    snapshot_path = add_suffix(next(iter(routers)), SNAPSHOT_SUFFIX)
    with translate_file_errors(snapshot_path, "read"), snapshot_path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    for router_path, router in routers.items():
        if router.metadata.snapshot.sha256 != digest:
            raise InputError(
                f"{snapshot_path}: its SHA-256 digest differs from the one in {router_path}, so "
                "the snapshot was edited after the fit. Fit again."
            )
    return read_pairs(snapshot_path)
