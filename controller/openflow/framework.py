"""The OpenFlow framework: Ryu where it is installed, and otherwise os-ken, its maintained continuation."""

from importlib.util import find_spec

if find_spec("ryu"):
    from ryu import cfg
    from ryu.base.app_manager import AppManager
    from ryu.base.app_manager import RyuApp as App
    from ryu.controller import handler, ofp_event
    from ryu.lib import hub
    from ryu.lib import ofctl_v1_3 as ofctl
    from ryu.ofproto import ofproto_protocol
    from ryu.ofproto import ofproto_v1_3 as ofp
    from ryu.ofproto import ofproto_v1_3_parser as parser
else:
    from os_ken import cfg
    from os_ken.base.app_manager import AppManager
    from os_ken.base.app_manager import OSKenApp as App
    from os_ken.controller import handler, ofp_event
    from os_ken.lib import hub
    from os_ken.lib import ofctl_v1_3 as ofctl
    from os_ken.ofproto import ofproto_protocol
    from os_ken.ofproto import ofproto_v1_3 as ofp
    from os_ken.ofproto import ofproto_v1_3_parser as parser

__all__ = ["ANY_SWITCH", "CONF", "App", "AppManager", "handler", "hub", "ofctl", "ofp", "ofp_event", "parser"]

CONF = cfg.CONF

ANY_SWITCH = ofproto_protocol.ProtocolDesc(ofp.OFP_VERSION)
"""What a message needs in place of a datapath to be encoded."""
