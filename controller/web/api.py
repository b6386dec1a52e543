"""The JSON API. Routes that are not `async` may wait, and get a thread to do it in."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from fastapi import APIRouter, Body, Header, Query, Request
from pydantic import ValidationError

from controller.driver import Current
from controller.journal import MAX_ENTRIES
from controller.web import models, views
from controller.web.history import History
from controller.web.loads import Loads
from netmodel.control.automation.advisor import NotNow
from netmodel.errors import InputError, explain, unknown
from netmodel.jobs.announcement import Announcement
from netmodel.traffic.flows import FlowKey, Protocol

MAX_ANNOUNCEMENTS = 16
"""That wait for their turn. Each holds a thread."""

_JobBody = Annotated[dict[str, Any] | None, Body(description="As for POST, but the name may be left out")]
_Digest = Annotated[str, Header(description="The reply's `digest`, so that a job that has replaced it is left alone")]


def api_routes(current: Current, past: History, loads: Loads) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["Mirrorplane"])
    planning, announcing = threading.Lock(), threading.Semaphore(MAX_ANNOUNCEMENTS)

    @contextmanager
    def alone() -> Iterator[None]:
        """Each plan takes a thread and the planner, so they may not queue up."""
        if not planning.acquire(blocking=False):
            raise NotNow("another preview or rewire is in progress")
        try:
            yield
        finally:
            planning.release()

    @routes.get("/status")
    async def status() -> models.StatusView:
        """The health of each part, the circuits and the counters."""
        return views.status(current())

    @routes.get("/fabric")
    def fabric() -> models.FabricView:
        """The switches and hosts."""
        return views.fabric(current().fabric)

    @routes.get("/network")
    def network() -> models.NetworkView:
        """The links with their load, the heavy flows, the demand, and the phases of the latest rewires."""
        controller = current()
        return views.network(controller, loads.sent_mbps(controller))

    @routes.get("/route")
    def route(src: str, dst: str, protocol: Protocol = "tcp") -> models.RouteView:
        """The links that the controller's routes take from one host to another."""
        return views.route(current(), FlowKey(src, dst, protocol))

    @routes.get("/rules")
    def rules() -> list[models.RuleView]:
        """The forwarding rules that the connected switches should hold."""
        return views.rules(current())

    @routes.get("/history")
    def history(after: float = 0) -> list[models.SampleView]:
        """The traffic of the last five minutes, four samples a second, later than the time `after`."""
        return past.after(after)

    @routes.get("/journal")
    def journal(
        after: Annotated[int, Query(ge=0, lt=2**63)] = 0, limit: Annotated[int, Query(ge=0, lt=2**63)] = MAX_ENTRIES
    ) -> list[models.EntryView]:
        """The newest `limit` decisions on this fabric whose id is above `after`, oldest first."""
        return [models.EntryView(**vars(entry), run=entry.run) for entry in current().journal.entries(after, limit)]

    @routes.post("/pause")
    def pause(body: models.PauseBody | None = None) -> models.PauseBody:
        """Stop or resume automatic reroutes and rewires. It outlasts a restart. Failures are still routed round."""
        body = body or models.PauseBody()
        current().pause(body.paused)
        return body

    @routes.post("/preview")
    def preview(body: models.PreviewBody | None = None) -> models.PlanView:
        """What a planner's circuits for the present traffic, or your own, would do. Nothing changes."""
        body, controller = body or models.PreviewBody(), current()
        if body.planner is not None and body.circuits is not None:
            raise InputError("give a planner or circuits, not both")
        # The agent would also take the name of a file, which is not for a request to choose.
        if body.planner not in (None, *(known := views.planners(controller))):
            raise unknown("planner", str(body.planner), known)
        with alone():
            return views.plan(controller.preview(body.planner, body.circuits))

    @routes.post("/rewire")
    def rewire(body: models.RewireBody) -> models.PlanView:
        """Change to these circuits, through the same check and stages as any rewire. Returns when it is done."""
        with alone():
            return views.plan(current().apply(body.circuits, body.reason))

    @routes.post("/undo")
    def undo() -> models.PlanView:
        """Go back to the circuits before the last rewire, even if that was an undo. The status's `undo` tells which."""
        with alone():
            return views.plan(current().undo())

    @routes.get("/jobs")
    def jobs() -> list[models.JobView]:
        """The announced jobs, oldest first."""
        return views.jobs(current())

    def admit(announcement: Announcement, request: Request, replacing: bool) -> models.ReadyView:
        if not announcing.acquire(blocking=False):
            raise NotNow(f"{MAX_ANNOUNCEMENTS} announcements are waiting already")
        try:
            return views.ready(current().announce(announcement, request.state.node, replacing))
        finally:
            announcing.release()

    @routes.post("/jobs")
    def announce(body: Announcement, request: Request) -> models.ReadyView:
        """Announce a job. Returns when its circuits and routes are ready."""
        return admit(body, request, replacing=False)

    @routes.put("/jobs/{name:path}")
    def put_job(name: str, request: Request, body: _JobBody = None, if_match: _Digest = "") -> models.ReadyView:
        """Announce a job, or replace the one of that name. The same body again, or none, renews its lease."""
        if body is None:
            return views.ready(current().renew(name, request.state.node, if_match.strip('"')))
        if str(body.get("name", name)) != name:
            raise InputError(f"the body names the job {body['name']!r:.80}, and the path {name!r:.80}")
        try:
            announcement = Announcement.model_validate(body | {"name": name})
        except ValidationError as error:
            raise InputError(explain(error)) from None
        return admit(announcement, request, replacing=True)

    @routes.delete("/jobs/{name:path}")
    def withdraw(name: str, request: Request, if_match: _Digest = "") -> list[models.JobView]:
        """Withdraw a job, and list those that remain. Its circuits stay until other traffic needs them."""
        current().withdraw(name, request.state.node, if_match.strip('"'))
        return views.jobs(current(), request.state.node)

    return routes
