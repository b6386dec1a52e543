"""Ryu's `ofctl_rest` routes, so that a lab's scripts work unchanged. The framework gives the replies their shape."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response

from controller.openflow.channel import Answer, Channel, SwitchError
from controller.openflow.entries import encode
from controller.openflow.framework import ofctl, ofp, parser
from controller.web.flow_entries import COMMANDS, flow_change, flow_filter, read_entry
from controller.web.server import Current
from netmodel.control.forwarding.switches import SwitchState
from netmodel.errors import InputError, unknown

_ENTRY = {"requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}}

Statistics = dict[str, Any]


async def _body(request: Request) -> bytes:
    return await request.body()


Body = Annotated[bytes, Depends(_body)]


def ofctl_routes(current: Current) -> APIRouter:
    routes = APIRouter(prefix="/stats", tags=["ofctl_rest"])

    def channel_of(dpid: object) -> Channel:
        number = _number("dpid", dpid)
        for channel in current().connections.channels.values():
            if channel.dpid == number:
                return channel
        raise HTTPException(404, f"no switch with datapath id {dpid} is connected")

    def read(dpid: str, statistics: Callable[..., Statistics], *arguments: Any) -> Statistics:
        datapath = _Datapath(channel_of(dpid))
        return statistics(datapath, datapath.waiters, *arguments)

    async def may_write() -> None:
        if not current().settings.flow_writes:
            raise HTTPException(403, "changing flows is off; start the controller with MIRRORPLANE_FLOW_WRITES=1")

    def write(channel: Channel, message: Any) -> Response:
        controller = current()
        _wait(channel.barrier([encode(message)]))
        if switch := controller.connections.name_of(channel):
            controller.resynchronize(switch)
        return Response()

    @routes.get("/switches")
    async def switches() -> list[int]:
        """The datapath ids of the fabric's switches that are connected."""
        return sorted(channel.dpid for channel in current().connections.channels.values())

    @routes.get("/desc/{dpid}")
    def desc(dpid: str) -> Statistics:
        """What a switch says that it is."""
        return read(dpid, ofctl.get_desc_stats)

    @routes.get("/flow/{dpid}")
    @routes.post("/flow/{dpid}", name="filtered_flows", openapi_extra=_ENTRY)
    def flows(dpid: str, body: Body) -> Statistics:
        """A switch's flows. A body picks some by table_id, cookie, priority, match, out_port or out_group."""
        return read(dpid, ofctl.get_flow_stats, flow_filter(read_entry(body)))

    @routes.get("/aggregateflow/{dpid}")
    @routes.post("/aggregateflow/{dpid}", name="filtered_totals", openapi_extra=_ENTRY)
    def totals(dpid: str, body: Body) -> Statistics:
        """How many flows, packets and bytes there are. A body picks flows, as for `/stats/flow`."""
        return read(dpid, ofctl.get_aggregate_flow_stats, flow_filter(read_entry(body)))

    @routes.get("/port/{dpid}")
    def ports(dpid: str) -> Statistics:
        """The counters of a switch's ports."""
        return read(dpid, ofctl.get_port_stats)

    @routes.get("/port/{dpid}/{number}")
    def port(dpid: str, number: str) -> Statistics:
        """The counters of one port."""
        return read(dpid, ofctl.get_port_stats, None if number == "ALL" else _number("port", number, 32))

    @routes.get("/portdesc/{dpid}")
    def portdesc(dpid: str) -> Statistics:
        """The names, addresses and states of a switch's ports."""
        return read(dpid, ofctl.get_port_desc)

    @routes.get("/group/{dpid}")
    def group(dpid: str) -> Statistics:
        """The counters of a switch's groups."""
        return read(dpid, ofctl.get_group_stats)

    @routes.get("/groupdesc/{dpid}")
    def groupdesc(dpid: str) -> Statistics:
        """The buckets of a switch's groups."""
        return read(dpid, ofctl.get_group_desc)

    @routes.post("/flowentry/{command}", dependencies=[Depends(may_write)], openapi_extra=_ENTRY)
    def flowentry(command: str, body: Body) -> Response:
        """add, modify, modify_strict, delete or delete_strict. Returns once the switch has done it."""
        if command not in COMMANDS:
            raise HTTPException(404, str(unknown("command", command, COMMANDS)))
        entry = read_entry(body)
        if "dpid" not in entry:
            raise InputError("dpid is missing")
        channel, controller = channel_of(entry["dpid"]), current()
        switch = controller.state.forwarding.switches.connected.get(controller.connections.name_of(channel) or "")
        return write(channel, flow_change(entry, COMMANDS[command], (switch or SwitchState()).abilities.tables))

    @routes.delete("/flowentry/clear/{dpid}", dependencies=[Depends(may_write)])
    def clear(dpid: str) -> Response:
        """Empty all of a switch's tables. Returns once the controller has put its own rules back."""
        return write(channel_of(dpid), flow_change({"table_id": ofp.OFPTT_ALL}, ofp.OFPFC_DELETE))

    return routes


def _number(name: str, given: object, bits: int = 64) -> int:
    try:
        if 0 <= (number := ofctl.str_to_int(given)) < 2**bits:
            return number
    except ValueError:
        pass
    raise InputError(f"{name} must be a number such as 17 or 0x11, not {given!r:.60}")


def _wait(answer: Answer) -> list[Any]:
    try:
        return answer.wait()
    except SwitchError as error:
        if answer.errors:  # It answered, so the fault is in the request.
            raise InputError(str(error)) from None
        raise


class _Datapath:
    """As much of the framework's datapath as its functions for statistics use, over a channel."""

    ofproto, ofproto_parser = ofp, parser

    def __init__(self, channel: Channel) -> None:
        self.id = channel.dpid
        self.waiters: dict[int, dict[int, Any]] = {}
        self._channel = channel

    def set_xid(self, request: Any) -> None:
        request.xid = 0

    def send_msg(self, request: Any) -> None:
        answered, replies = self.waiters[self.id][request.xid]
        replies += _wait(self._channel.ask(request))
        answered.set()
