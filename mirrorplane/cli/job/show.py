"""`mirrorplane job show`"""

from mirrorplane.cli.job.options import Experts, JobFile, JobHosts, Ranks, Replicas, Scale, print_notes
from mirrorplane.cli.options import Json, print_json


def command(
    file: JobFile,
    hosts: JobHosts = None,
    scale: Scale = None,
    ranks: Ranks = None,
    ep: Experts = None,
    dp: Replicas = None,
    as_json: Json = False,
) -> None:
    """Print a job from any source as a job file to check, edit and keep, under a table of its phases."""
    from netmodel.formats.job_file import read_source
    from netmodel.formats.job_text import job_document, job_text

    source = read_source(file, hosts=hosts, scale=scale, ranks=ranks, ep=ep, dp=dp)
    if not as_json:
        print(job_text(source))
        return
    print_notes(source.notes)
    print_json(job_document(source))
