"""`mirrorplane job announce`"""

from mirrorplane.cli.job.options import (
    Experts,
    JobFile,
    JobHosts,
    Ranks,
    Replicas,
    Scale,
    print_ready,
    read_announcement,
)
from mirrorplane.cli.options import Config, Http, Json, print_json

_TIMEOUT_S = 300.0  # Slow optics take seconds for each stage, and other jobs may be ahead.


def command(
    file: JobFile,
    hosts: JobHosts = None,
    scale: Scale = None,
    ranks: Ranks = None,
    ep: Experts = None,
    dp: Replicas = None,
    http: Http = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Announce a job to a running controller, and return when its circuits and routes are ready."""
    from mirrorplane.api_client import ApiClient

    body = read_announcement(file, hosts=hosts, scale=scale, ranks=ranks, ep=ep, dp=dp).model_dump(
        mode="json", exclude_defaults=True
    )
    with ApiClient.of(http, config) as api:
        ready = api.call("POST", "jobs", body, _TIMEOUT_S)
        (print_json if as_json else print_ready)(ready)
