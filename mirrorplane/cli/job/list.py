"""`mirrorplane job list`"""

from mirrorplane.cli.options import Config, Http, Json, print_json


def command(http: Http = None, config: Config = None, as_json: Json = False) -> None:
    """List the announced jobs, with their predicted and measured steps."""
    from mirrorplane.api_client import ApiClient, job_line

    with ApiClient.of(http, config) as api:
        jobs = api.call("GET", "jobs")
        lines = [job_line(job) for job in jobs]
    if as_json:
        print_json(jobs)
    else:
        print(*lines or ["No job is announced."], sep="\n")
