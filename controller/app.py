"""Mirrorplane as a Ryu application: `ryu-manager controller/app.py`.

This is only the shell. Its handlers pass on what the switches say, and never wait for anything.
"""

import os
import socket
import sys
import time
from functools import partial
from typing import Any

from controller.openflow import listener
from controller.openflow.channel import Answer, Channel
from controller.openflow.entries import COOKIE, encode
from controller.openflow.framework import ANY_SWITCH, CONF, App, AppManager, handler, hub, ofp, ofp_event, parser
from controller.openflow.outbox import Outbox
from controller.process import ControllerProcess
from netmodel.errors import InputError
from runtime.settings import Address, Settings, load_settings

_REPLIES = [
    ofp_event.EventOFPAggregateStatsReply,
    ofp_event.EventOFPBarrierReply,
    ofp_event.EventOFPDescStatsReply,
    ofp_event.EventOFPErrorMsg,
    ofp_event.EventOFPFlowStatsReply,
    ofp_event.EventOFPGroupDescStatsReply,
    ofp_event.EventOFPGroupFeaturesStatsReply,
    ofp_event.EventOFPGroupStatsReply,
    ofp_event.EventOFPMeterConfigStatsReply,
    ofp_event.EventOFPMeterFeaturesStatsReply,
    ofp_event.EventOFPMeterStatsReply,
    ofp_event.EventOFPPortStatsReply,
    ofp_event.EventOFPQueueGetConfigReply,
    ofp_event.EventOFPQueueStatsReply,
    ofp_event.EventOFPRoleReply,
    ofp_event.EventOFPTableFeaturesStatsReply,
    ofp_event.EventOFPTableStatsReply,
]
_STATES = [handler.HANDSHAKE_DISPATCHER, handler.MAIN_DISPATCHER, handler.DEAD_DISPATCHER]
_WATCH_S = 0.1


class Mirrorplane(App):
    OFP_VERSIONS = (ofp.OFP_VERSION,)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        sys.setswitchinterval(0.001)  # A port's failure passes through four threads before it is routed round.
        self._outbox = Outbox()
        self._channels: dict[Any, Channel | None] = {}
        self._table_counts: dict[int, int] = {}
        try:
            settings = _with_wsapi_flags(load_settings())
            listener.configure(settings)
            self.service = ControllerProcess(settings, _give_up)
        except InputError as error:
            _give_up(str(error))

    def start(self) -> None:
        super().start()
        hub.spawn(self._send_loop)
        self.service.start()

    def close(self) -> None:
        self.service.stop()

    @handler.set_ev_cls(ofp_event.EventOFPStateChange, _STATES)
    def _state_changed(self, event: Any) -> None:
        datapath = event.datapath
        if event.state == handler.HANDSHAKE_DISPATCHER:
            self._channels[datapath] = None
        elif event.state == handler.DEAD_DISPATCHER:
            self._drop(datapath)
        elif datapath in self._channels:
            channel = self._channels[datapath] = Channel(
                datapath.id,
                send=lambda data: self._outbox.put(lambda: datapath.send(data)),
                hang_up=lambda: self._outbox.put(lambda: datapath.socket.shutdown(socket.SHUT_RDWR), urgent=True),
            )
            channel.send_at_once = lambda data: self._outbox.put(lambda: datapath.send(data), urgent=True)
            channel.table_count = self._table_counts.pop(datapath.id, channel.table_count)
            # The ports again, since one may have changed while the framework was shaking hands.
            channel.send(encode(parser.OFPPortDescStatsRequest(ANY_SWITCH)))
            described = channel.ask(parser.OFPDescStatsRequest(ANY_SWITCH))
            described.done.add_done_callback(lambda _: self._described(described))

    @handler.set_ev_cls(ofp_event.EventOFPSwitchFeatures, handler.CONFIG_DISPATCHER)
    def _features_given(self, event: Any) -> None:
        self._table_counts[event.msg.datapath_id] = event.msg.n_tables

    @handler.set_ev_cls(ofp_event.EventOFPPortDescStatsReply, handler.MAIN_DISPATCHER)
    def _ports_described(self, event: Any) -> None:
        if (channel := self._channels.get(event.msg.datapath)) and not channel.receive(event.msg):
            channel.ports_up |= {port.port_no: _up(port) for port in event.msg.body}

    @handler.set_ev_cls(ofp_event.EventOFPPortStatus, handler.MAIN_DISPATCHER)
    def _port_changed(self, event: Any) -> None:
        if channel := self._channels.get(event.msg.datapath):
            port = event.msg.desc
            channel.ports_up[port.port_no] = event.msg.reason != ofp.OFPPR_DELETE and _up(port)
            self.service.controller.connections.port_changed(channel, port.port_no)

    @handler.set_ev_cls(ofp_event.EventOFPPacketIn, handler.MAIN_DISPATCHER)
    def _packet_in(self, event: Any) -> None:
        if (channel := self._channels.get(event.msg.datapath)) and event.msg.cookie in (COOKIE, 2**64 - 1):
            self.service.controller.connections.packet_in(channel, event.msg.match["in_port"], event.msg.data)

    @handler.set_ev_cls(ofp_event.EventOFPFlowRemoved, handler.MAIN_DISPATCHER)
    def _flow_removed(self, event: Any) -> None:
        if (channel := self._channels.get(event.msg.datapath)) and event.msg.cookie == COOKIE:
            self.service.controller.connections.flow_removed(channel, event.msg)

    @handler.set_ev_cls(_REPLIES, handler.MAIN_DISPATCHER)
    def _replied(self, event: Any) -> None:
        if channel := self._channels.get(event.msg.datapath):
            channel.receive(event.msg)

    def _described(self, answer: Answer) -> None:
        """A switch that will not say what it is gets served all the same."""
        if not answer.channel.closed:
            answer.channel.description = "".join(part.body.dp_desc.decode(errors="replace") for part in answer.parts)
            self.service.connect(answer.channel)

    def _drop(self, datapath: Any) -> None:
        if channel := self._channels.pop(datapath, None):
            channel.close()
            self.service.controller.connections.disconnect(channel)

    def _send_loop(self) -> None:
        watched_s = 0.0
        while self.is_active:
            self._outbox.deliver(_WATCH_S, lambda: self.service.controller.charge.certain)
            if time.monotonic() > watched_s + _WATCH_S:
                watched_s = time.monotonic()
                # os-ken neither reports a closed connection nor ends its threads until a write to it fails.
                for datapath in [datapath for datapath in list(self._channels) if datapath.socket.fileno() < 0]:
                    self._drop(datapath)
                    self._outbox.put(partial(datapath.send, b"\0"))


def _with_wsapi_flags(settings: Settings) -> Settings:
    """Under Ryu's own launcher, `--wsapi-host` and `--wsapi-port` are ours, unless another application serves HTTP."""
    if "wsapi_port" not in CONF:
        return settings
    ours = Address.parse(settings.http)
    if "wsgi" in AppManager.get_instance().contexts:
        if CONF.wsapi_port == ours.port:
            raise InputError(
                f"Ryu's web server wants port {ours.port} too. Leave out ofctl_rest and rest_topology, which are "
                "built in, or give another --wsapi-port"
            )
        return settings
    flagged = [name for name in ours._fields if CONF.get_location(f"wsapi_{name}").location.name != "opt_default"]
    return settings.model_copy(update={"http": str(ours._replace(**{name: CONF[f"wsapi_{name}"] for name in flagged}))})


def _up(port: Any) -> bool:
    return not (port.state & ofp.OFPPS_LINK_DOWN or port.config & ofp.OFPPC_PORT_DOWN)


def _give_up(reason: str) -> None:
    """Neither framework lets an application end the process, least of all from another thread."""
    print(f"mirrorplane: {reason}", file=sys.stderr, flush=True)
    os._exit(2)
