from types import SimpleNamespace

from mirrorplane.lab.show import prepare_round
from tests.controller.web.site import BEST_RING, FIRST_RING, accepted, served


def test_the_show_says_what_it_does_about_a_pause_and_the_circuits(tmp_path):
    with served(tmp_path, planner="static") as web:

        def api(method, path, body=None):
            return accepted(web.request(method, path, json=body))

        said = []
        lab = SimpleNamespace(api=api, say=said.append, fabric=web.rig.fabric)
        web.post("/api/rewire", circuits=BEST_RING)
        web.post("/api/pause")

        prepare_round(lab, first=False)
        assert "nothing will cure" in said.pop() and web.get("/api/status")["paused"]

        prepare_round(lab, first=True)
        status = web.get("/api/status")
        assert (status["paused"], status["circuits"]) == (False, FIRST_RING)
        assert "paused from an earlier run" in said[0] and "first circuits" in said[1]
        web.rig.turns()
        assert any("since the show begins a new round" in entry["summary"] for entry in web.get("/api/journal"))
