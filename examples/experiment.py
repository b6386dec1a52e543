"""Does rewiring still pay when the links are faster? A simulated sweep, with a report for each rate."""

from mirrorplane import run_experiment

for mbps in (10, 20, 40):
    results = run_experiment("paper", simulate=True, fabric=f"paper@{mbps}", arms=["reroute", "search"], steps=60)
    job_s = {arm: results.figures(arm)["job_s"].value for arm in results.arms}
    print(f"{mbps} Mbit/s: {job_s['reroute'] / job_s['search']:.2f} times faster; see {results.folder}/report.html")
