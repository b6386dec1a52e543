"""Groups, meters and ports' settings as `ofctl_rest` takes them. What Ryu would log and leave out is refused."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, ValidationError

from controller.openflow.framework import ANY_SWITCH, ofctl, ofp, parser
from controller.openflow.pipeline import GROUPS
from controller.web.flow_entries import action_list
from netmodel.errors import InputError, explain
from netmodel.formats.documents import Checked


def _number(convert: Callable[[Any], int] = ofctl.str_to_int) -> BeforeValidator:
    """Scripts also write a number as text: "0x10", or a name such as "ALL"."""
    return BeforeValidator(lambda given: convert(given) if isinstance(given, str) else given)


_Bits32 = Annotated[int, Field(ge=0, lt=2**32)]
_Number = Annotated[_Bits32, _number()]
_Port = Annotated[_Bits32, _number(ofctl.UTIL.ofp_port_from_user)]
_Group = Annotated[_Bits32, _number(ofctl.UTIL.ofp_group_from_user)]
_MeterFlag = Literal["KBPS", "PKTPS", "BURST", "STATS"]


class _SwitchEntry(Checked):
    dpid: Any


class _BucketEntry(Checked):
    weight: Annotated[_Number, Field(lt=2**16)] | None = None
    watch_port: _Port = ofp.OFPP_ANY
    watch_group: _Group = ofp.OFPG_ANY
    actions: Any = ()


class _GroupEntry(_SwitchEntry):
    type: Literal["ALL", "SELECT", "INDIRECT", "FF"] = "ALL"
    group_id: _Group = 0
    buckets: list[_BucketEntry] = Field(default_factory=list)


class _BandEntry(Checked):
    type: Literal["DROP", "DSCP_REMARK"]
    rate: _Number = 0
    burst_size: _Number = 0
    prec_level: Annotated[_Number, Field(lt=2**8)] = 0


class _MeterEntry(_SwitchEntry):
    meter_id: Annotated[_Bits32, _number(ofctl.UTIL.ofp_meter_from_user)] = 0
    flags: Annotated[set[_MeterFlag], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)] = (
        Field(default_factory=set)
    )
    bands: list[_BandEntry] = Field(default_factory=list, max_length=255)


class _PortEntry(_SwitchEntry):
    port_no: _Port
    config: _Number = 0
    mask: _Number = 0
    hw_addr: str | None = Field(default=None, pattern=r"^(?i:[\da-f]{2}(:[\da-f]{2}){5})$")
    advertise: _Number = 0


_Entry = TypeVar("_Entry", bound=_SwitchEntry)


def group_change(given: Mapping[str, Any], command: str) -> Any:
    group = _read(_GroupEntry, given)
    if group.group_id in GROUPS:
        raise InputError(f"groups {GROUPS[0]:#x} to {GROUPS[-1]:#x} are the controller's")
    usual_weight = int(group.type == "SELECT")  # Ryu's is 0, with which a bucket is never chosen.
    buckets = [
        parser.OFPBucket(
            usual_weight if bucket.weight is None else bucket.weight,
            bucket.watch_port,
            bucket.watch_group,
            action_list(bucket.actions),
        )
        for bucket in group.buckets
    ]
    kind = getattr(ofp, f"OFPGT_{group.type}")
    return parser.OFPGroupMod(ANY_SWITCH, getattr(ofp, f"OFPGC_{command.upper()}"), kind, group.group_id, buckets)


def meter_change(given: Mapping[str, Any], command: str) -> Any:
    meter = _read(_MeterEntry, given)
    bands = [
        parser.OFPMeterBandDrop(band.rate, band.burst_size)
        if band.type == "DROP"
        else parser.OFPMeterBandDscpRemark(band.rate, band.burst_size, band.prec_level)
        for band in meter.bands
    ]
    flags = sum(getattr(ofp, f"OFPMF_{flag}") for flag in meter.flags)
    return parser.OFPMeterMod(ANY_SWITCH, getattr(ofp, f"OFPMC_{command.upper()}"), flags, meter.meter_id, bands)


def port_change(given: Mapping[str, Any], addresses: Mapping[int, str]) -> Any:
    """`addresses` has the MAC address of each of the switch's ports, which the message must repeat."""
    port = _read(_PortEntry, given)
    if port.port_no not in addresses:
        raise InputError(f"the switch has no port {port.port_no}")
    if port.config & ~port.mask:
        raise InputError(f"only the bits of config that are also in mask count; give mask {port.config | port.mask}")
    address = port.hw_addr or addresses[port.port_no]
    return parser.OFPPortMod(ANY_SWITCH, port.port_no, address, port.config, port.mask, port.advertise)


def _read(kind: type[_Entry], given: Mapping[str, Any]) -> _Entry:
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        raise InputError(explain(error)) from None
