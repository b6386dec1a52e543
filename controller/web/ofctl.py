"""Ryu's `ofctl_rest` routes, so that a lab's scripts work unchanged. The framework gives the replies their shape."""

from collections.abc import Callable, Collection
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response

from controller.driver import Current
from controller.openflow.channel import ANSWER_TIMEOUT_S, Answer, Channel, SwitchError
from controller.openflow.entries import encode
from controller.openflow.framework import ANY_SWITCH, ofctl, ofp, parser
from controller.web.flow_entries import COMMANDS, flow_change, flow_filter, read_body, read_entry
from controller.web.other_entries import group_change, meter_change, port_change
from netmodel.control.forwarding.switches import SwitchState
from netmodel.errors import InputError, unknown

_ENTRY = {"requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}}
_TABLE_FEATURES_S = 60.0  # Open vSwitch describes its tables in a megabyte, which takes seconds to decode.
_ALL = "ALL"
_CHANGES = ("add", "modify", "delete")
_NOT_SERVED = {
    "/flowdesc/{rest:path}": "flowdesc is OpenFlow 1.5's; in 1.3, use /stats/flow/DPID",
    "/queuedesc/{rest:path}": "queuedesc is OpenFlow 1.4's; in 1.3, use /stats/queueconfig/DPID",
    "/role": "the controller keeps its role, as a slave could not route; POST /api/pause stops its own changes",
    "/experimenter/{rest:path}": "experimenter messages are not passed on; send them from an application of your own",
}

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

    def addressee(entry: dict[str, Any]) -> Channel:
        if "dpid" not in entry:
            raise InputError("dpid is missing")
        return channel_of(entry["dpid"])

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

    @routes.get("/port/{dpid}", name="ports")
    @routes.get("/port/{dpid}/{number}")
    def port(dpid: str, number: str = _ALL) -> Statistics:
        """The counters of a switch's ports, or of one."""
        return read(dpid, ofctl.get_port_stats, _one_or_all("port", number))

    @routes.get("/portdesc/{dpid}")
    @routes.get("/portdesc/{dpid}/{number}", name="one_portdesc")
    def portdesc(dpid: str, number: str = _ALL) -> Statistics:
        """The names, addresses and states of a switch's ports, or of one."""
        return _only(read(dpid, ofctl.get_port_desc), "port_no", _one_or_all("port", number))

    @routes.get("/group/{dpid}")
    @routes.get("/group/{dpid}/{number}", name="one_group")
    def group(dpid: str, number: str = _ALL) -> Statistics:
        """The counters of a switch's groups, or of one."""
        return read(dpid, ofctl.get_group_stats, _one_or_all("group", number))

    @routes.get("/groupdesc/{dpid}")
    @routes.get("/groupdesc/{dpid}/{number}", name="one_groupdesc")
    def groupdesc(dpid: str, number: str = _ALL) -> Statistics:
        """The buckets of a switch's groups, or of one."""
        return _only(read(dpid, ofctl.get_group_desc), "group_id", _one_or_all("group", number))

    @routes.get("/groupfeatures/{dpid}")
    def groupfeatures(dpid: str) -> Statistics:
        """The kinds of group that a switch has."""
        return read(dpid, ofctl.get_group_features)

    @routes.get("/table/{dpid}")
    def table(dpid: str) -> Statistics:
        """How many flows, look-ups and matches each table has."""
        return read(dpid, ofctl.get_table_stats)

    @routes.get("/tablefeatures/{dpid}")
    def tablefeatures(dpid: str) -> Statistics:
        """What each table can match and do."""
        return read(dpid, ofctl.get_table_features)

    @routes.get("/queue/{dpid}")
    @routes.get("/queue/{dpid}/{port}", name="queues_of_port")
    @routes.get("/queue/{dpid}/{port}/{number}", name="one_queue")
    def queue(dpid: str, port: str = _ALL, number: str = _ALL) -> Statistics:
        """The counters of a switch's queues."""
        return read(dpid, ofctl.get_queue_stats, _one_or_all("port", port), _one_or_all("queue", number))

    @routes.get("/queueconfig/{dpid}")
    @routes.get("/queueconfig/{dpid}/{port}", name="queueconfig_of_port")
    def queueconfig(dpid: str, port: str = _ALL) -> Statistics:
        """The rates of a switch's queues."""
        return read(dpid, ofctl.get_queue_config, _one_or_all("port", port))

    @routes.get("/meter/{dpid}")
    @routes.get("/meter/{dpid}/{number}", name="one_meter")
    def meter(dpid: str, number: str = _ALL) -> Statistics:
        """The counters of a switch's meters, or of one."""
        return read(dpid, ofctl.get_meter_stats, _one_or_all("meter", number))

    @routes.get("/meterconfig/{dpid}")
    @routes.get("/meterconfig/{dpid}/{number}", name="one_meterconfig")
    @routes.get("/meterdesc/{dpid}", name="meterdesc")
    @routes.get("/meterdesc/{dpid}/{number}", name="one_meterdesc")
    def meterconfig(dpid: str, number: str = _ALL) -> Statistics:
        """The bands of a switch's meters, or of one."""
        return read(dpid, ofctl.get_meter_config, _one_or_all("meter", number))

    @routes.get("/meterfeatures/{dpid}")
    def meterfeatures(dpid: str) -> Statistics:
        """The kinds of meter that a switch has."""
        return read(dpid, ofctl.get_meter_features)

    @routes.get("/role/{dpid}")
    def role(dpid: str) -> Statistics:
        """The controller's role at a switch."""
        return read(dpid, ofctl.get_role)

    @routes.post("/flowentry/{command}", dependencies=[Depends(may_write)], openapi_extra=_ENTRY)
    def flowentry(command: str, body: Body) -> Response:
        """add, modify, modify_strict, delete or delete_strict. Returns once the switch has done it."""
        _check_command(command, COMMANDS)
        entry = read_entry(body)
        channel, controller = addressee(entry), current()
        switch = controller.state.forwarding.switches.connected.get(controller.connections.name_of(channel) or "")
        return write(channel, flow_change(entry, COMMANDS[command], (switch or SwitchState()).abilities.tables))

    @routes.delete("/flowentry/clear/{dpid}", dependencies=[Depends(may_write)])
    def clear(dpid: str) -> Response:
        """Empty all of a switch's tables. Returns once the controller has put its own rules back."""
        return write(channel_of(dpid), flow_change({"table_id": ofp.OFPTT_ALL}, ofp.OFPFC_DELETE))

    @routes.post("/groupentry/{command}", dependencies=[Depends(may_write)], openapi_extra=_ENTRY)
    def groupentry(command: str, body: Body) -> Response:
        """add, modify or delete a group."""
        _check_command(command, _CHANGES)
        return write(addressee(entry := read_body(body)), group_change(entry, command))

    @routes.post("/meterentry/{command}", dependencies=[Depends(may_write)], openapi_extra=_ENTRY)
    def meterentry(command: str, body: Body) -> Response:
        """add, modify or delete a meter."""
        _check_command(command, _CHANGES)
        return write(addressee(entry := read_body(body)), meter_change(entry, command))

    @routes.post("/portdesc/modify", dependencies=[Depends(may_write)], openapi_extra=_ENTRY)
    def modify_port(body: Body) -> Response:
        """Change a port's `config`. With config 1 and mask 1, the port goes down."""
        channel = addressee(entry := read_body(body))
        ports = _wait(channel.ask(parser.OFPPortDescStatsRequest(ANY_SWITCH)))
        return write(channel, port_change(entry, {port.port_no: port.hw_addr for part in ports for port in part.body}))

    for path, reason in _NOT_SERVED.items():
        routes.add_api_route(path, _refusal(reason), methods=["GET", "POST"], include_in_schema=False)
    return routes


def _refusal(reason: str) -> Callable[[], None]:
    def refuse() -> None:
        raise HTTPException(501, reason)

    return refuse


def _check_command(command: str, known: Collection[str]) -> None:
    if command not in known:
        raise HTTPException(404, str(unknown("command", command, known)))


def _one_or_all(name: str, given: str) -> int | None:
    return None if given.upper() == _ALL else _number(name, given, 32)


def _only(statistics: Statistics, key: str, wanted: int | None) -> Statistics:
    """OpenFlow 1.3 cannot ask for one description alone."""
    return {dpid: [each for each in entries if wanted in (None, each[key])] for dpid, entries in statistics.items()}


def _number(name: str, given: object, bits: int = 64) -> int:
    try:
        if 0 <= (number := ofctl.str_to_int(given)) < 2**bits:
            return number
    except ValueError:
        pass
    raise InputError(f"{name} must be a number such as 17 or 0x11, not {given!r:.60}")


def _wait(answer: Answer, timeout_s: float = ANSWER_TIMEOUT_S) -> list[Any]:
    try:
        return answer.wait(timeout_s)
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
        long = isinstance(request, parser.OFPTableFeaturesStatsRequest)
        replies += _wait(self._channel.ask(request), _TABLE_FEATURES_S if long else ANSWER_TIMEOUT_S)
        answered.set()
