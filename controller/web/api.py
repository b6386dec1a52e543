"""The JSON API."""

from collections.abc import Callable
from typing import Any

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from controller.journal import MAX_ENTRIES, Entry
from controller.loop import Controller, NotNow
from controller.optics import named
from netmodel.errors import InputError


class Pause(BaseModel):
    paused: bool = True


class Rewire(BaseModel):
    circuits: list[tuple[str, str]]


def build(current: Callable[[], Controller]) -> FastAPI:
    app = FastAPI(docs_url=None, redoc_url=None)
    app.add_exception_handler(InputError, lambda _, error: JSONResponse({"error": str(error)}, 400))
    app.add_exception_handler(NotNow, lambda _, error: JSONResponse({"error": str(error)}, 409))

    @app.get("/api/status")
    async def status() -> dict[str, Any]:
        c = current()
        ready, degraded, circuits = c.ready, c.degraded(), c.switches.topology().circuits
        return {
            "ready": ready,
            "healthy": ready and not degraded,
            "degraded": degraded,
            "health": c.status.health,
            "paused": c.paused,
            "fabric": c.fabric.name,
            "router": c.settings.router,
            "planner": c.settings.planner,
            "counters": c.status.counters,
            "circuits": [circuit.pair for circuit in sorted(circuits)],
            "circuit_ports": named(circuits),
            "desired_ports": named(c.optics.desired or ()),
            "in_step": c.forwarding.in_step and c.optics.in_step,
            "rewiring": bool(c.optics.rewirer.phases),
            "turn_ms": round(c.turn_s * 1000, 2),
        }

    @app.get("/api/journal")
    def journal(after: int = 0, limit: int = MAX_ENTRIES) -> list[Entry]:
        return current().journal.entries(after, limit)

    @app.post("/api/pause")
    def pause(body: Pause | None = None) -> Pause:
        body = body or Pause()
        current().pause(body.paused)
        return body

    @app.post("/api/rewire")
    def rewire(body: Rewire) -> dict[str, Any]:
        return current().apply(body.circuits).details()

    return app
