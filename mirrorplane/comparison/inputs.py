"""What a comparison takes for granted where its user says nothing."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mirrorplane.comparison.cluster import GpuCluster
from mirrorplane.experiments.costs import Prices, load_prices
from netmodel.errors import InputError, explain
from netmodel.formats.job_file import SourcedJob, keys_for, read_source


def cluster_of(**sizes: float) -> GpuCluster:
    try:
        return GpuCluster.model_validate(sizes)
    except ValidationError as error:
        raise InputError(explain(error)) from None


def prices_for(cluster: GpuCluster, given: str | None) -> Prices:
    if given:
        prices = load_prices(given)
        return prices if prices.source else prices.model_copy(update={"source": f"the file {Path(given).name}"})
    listed_gbps = 100 if cluster.gbps < 200 else 400
    prices = load_prices(f"{listed_gbps}g")
    if cluster.gbps == listed_gbps:
        return prices
    return prices.model_copy(update={"source": f"{prices.source} There is no list for {cluster.gbps:g} Gbit/s."})


def read_jobs(
    paths: Sequence[Path], cluster: GpuCluster, progress: Callable[[int, int], None], **keys: Any
) -> list[SourcedJob]:
    """Each of `keys` goes to the sources that take it. A job is flexible unless it says that it is not."""
    own_keys = [keys_for(path, keys) for path in paths]
    for key, value in keys.items():
        if value is not None and not any(key in own for own in own_keys):
            raise InputError(f"--{key} is for traces or workload files, and none of these jobs takes it")
    sources = []
    for path, own in zip(paths, own_keys, strict=True):
        source = read_source(path, cluster.nics, **own)
        if "flexible" not in source.announcement.model_fields_set:
            source = source._replace(announcement=source.announcement.model_copy(update={"flexible": True}))
        sources.append(source)
        progress(len(sources), len(paths))
    return sources
