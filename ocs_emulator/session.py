"""The Polatis command set: one client's messages in, replies out. A bad command changes nothing."""

import inspect
import logging
from collections.abc import Callable, Collection
from functools import cache

from ocs_emulator.dialect import Quirk
from ocs_emulator.scpi import (
    ERROR_TEXTS,
    Command,
    ScpiError,
    channel_list,
    channels,
    number,
    parse,
    spellings,
)
from ocs_emulator.status import SUMMARY_BIT, StatusRegisters
from ocs_emulator.switch import OpticalSwitch
from runtime.settings import Address

LAUNCH_DBM, LOSS_DB, DARK_DBM = -1.0, 1.5, -50.0
_BOOT_MODES = {word: mode.upper() for mode in ("DARK", "RESTore", "AUTosave") for word in spellings(mode)}

log = logging.getLogger(__name__)

Handler = Callable[..., str | None]
_HANDLERS: dict[str, Handler] = {}


def _on(*patterns: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update({header: handler for pattern in patterns for header in spellings(pattern)})
        return handler

    return register


@cache
def _arity(handler: Handler) -> tuple[int, int]:
    """The fewest and the most parameters of a command, which are those of its method."""
    _, *parameters = inspect.signature(handler).parameters.values()
    return sum(p.default is p.empty for p in parameters), len(parameters)


def _byte(text: str) -> int:
    if not 0 <= (value := number(text)) <= 255:
        raise ScpiError(-222)
    return value


class Session:
    def __init__(
        self,
        switch: OpticalSwitch,
        quirks: Collection[Quirk] = (),
        status: StatusRegisters | None = None,
        address: Address | None = None,
    ) -> None:
        self.status = status or StatusRegisters()
        self.closed = False  # Set from another thread, it stops the message that is being carried out.
        self._switch = switch
        self._quirks = quirks
        self._replies: list[str] = []
        self._host = address.host if address else "127.0.0.1"

    def answer(self, message: bytes) -> bytes:
        """Carry out one message. The reply includes its terminator, or is empty if there was no query."""
        replies = self._replies = []
        for command in parse(message):
            if self.closed:
                break
            try:
                if isinstance(command, ScpiError):
                    raise command
                if (reply := self._run(command)) is not None:
                    replies.append(reply)
            except ScpiError as error:
                vague = Quirk.VAGUE_ERRORS in self._quirks and -229 <= error.code <= -220
                self.status.report(-220 if vague else error.code)
            except Exception:  # `Fibres` is implemented by the caller, and may raise anything.
                log.exception("could not carry out %s", command)
                self.status.report(-240)
        separator = "\r\n" if Quirk.SPLIT_REPLIES in self._quirks else ";"
        return (separator.join(replies) + "\r\n").encode() if replies else b""

    def _run(self, command: Command) -> str | None:
        if not (handler := _HANDLERS.get(command.header)):
            raise ScpiError(-113)
        fewest, most = _arity(handler)
        if not fewest <= len(command.parameters) <= most:
            raise ScpiError(-109 if len(command.parameters) < fewest else -108)
        return handler(self, *command.parameters)

    def _ports(self, text: str, allowed: range) -> list[int]:
        ports = channels(text, ranges=Quirk.NO_RANGES not in self._quirks)
        if not all(port in allowed for port in ports):
            raise ScpiError(-222)
        return ports

    def _lists(self, ingresses: str, egresses: str, mode: str = "0") -> tuple[list[int], list[int]]:
        if not mode.isalnum():  # Drivers may send a mode, whose values are not public. It has no effect.
            raise ScpiError(-108)
        lists = self._ports(ingresses, self._switch.ingresses), self._ports(egresses, self._switch.egresses)
        if any(len(set(ports)) < len(ports) for ports in lists):
            raise ScpiError(-224)
        return lists

    def _pairs(self, ins: list[int], outs: list[int]) -> dict[int, int]:
        if len(ins) != len(outs):
            raise ScpiError(-220)
        if Quirk.REFUSE_FAILED in self._quirks and self._switch.failed().intersection(ins + outs):
            raise ScpiError(-240)
        return dict(zip(ins, outs, strict=True))

    def _reported(self) -> dict[int, int]:
        return self._switch.connections(settled=Quirk.LATE_STATE in self._quirks)

    @_on("OXC:SWITch:CONNect:ADD")
    def _add(self, ingresses: str, egresses: str, mode: str = "0") -> None:
        pairs = self._pairs(*self._lists(ingresses, egresses, mode))
        with self._switch.held():
            in_use = {port for pair in self._switch.connections().items() for port in pair}
            if Quirk.STRICT_ADD in self._quirks and not in_use.isdisjoint([*pairs, *pairs.values()]):
                raise ScpiError(-221)
            self._switch.change(add=pairs, wait=False)

    @_on("OXC:SWITch:CONNect:ONLY")
    def _only(self, ingresses: str, egresses: str) -> None:
        pairs = self._pairs(*self._lists(ingresses, egresses))
        with self._switch.held():
            if Quirk.ONLY_INTERRUPTS in self._quirks:
                self._disconnect_all()
            self._switch.replace(pairs, wait=False)

    @_on("OXC:SWITch:CONNect:SUB")
    def _sub(self, ingresses: str, egresses: str, mode: str = "0") -> None:
        ins, outs = self._lists(ingresses, egresses, mode)
        if ins and outs and len(ins) != len(outs):
            raise ScpiError(-220)
        with self._switch.held():
            present = self._switch.connections()
            if ins and outs:
                found = [i for i, e in zip(ins, outs, strict=True) if present.get(i) == e]
            else:
                found = list({*present, *present.values()}.intersection(ins or outs))
            if Quirk.STRICT_SUB in self._quirks and len(found) < len(ins or outs):
                raise ScpiError(-221)
            self._switch.change(remove=found, wait=False)

    @_on("OXC:SWITch:DISConnect:ALL")
    def _disconnect_all(self) -> None:
        self._switch.replace({}, wait=False)

    @_on("OXC:SWITch:CONNect:STATe?")
    def _state(self) -> str:
        connections = self._reported()
        return f"{channel_list(connections)},{channel_list(connections.values())}"

    @_on("OXC:SWITch:CONNect:PORT?")
    def _peer(self, text: str) -> str:
        if (port := number(text)) not in self._switch.ports:
            raise ScpiError(-222)
        peer = next((e if i == port else i for i, e in self._reported().items() if port in (i, e)), "")
        return "" if not peer and Quirk.BARE_EMPTY in self._quirks else f'"{peer}"'

    @_on("OXC:SWITch:SIZE?")
    def _size(self) -> str:
        return f"{len(self._switch.ingresses)},{len(self._switch.egresses)}"

    @_on("OXC:SWITch:PORT:ENABle")
    def _enable(self, ports: str) -> None:
        self._switch.enable(self._ports(ports, self._switch.ports))

    @_on("OXC:SWITch:PORT:DISable")
    def _disable(self, ports: str) -> None:
        self._switch.enable(self._ports(ports, self._switch.ports), enabled=False)

    @_on("OXC:SWITch:PORT:STATe?")
    def _port_states(self, ports: str = "") -> str:
        states = dict.fromkeys(self._switch.disabled(), "D") | dict.fromkeys(self._switch.failed(), "F")
        asked = self._ports(ports, self._switch.ports) if ports else self._switch.ports
        return f"({','.join(states.get(port, 'E') for port in asked)})"

    @_on("PMON:POWer?")
    def _power(self, ports: str) -> str:
        levels = dict.fromkeys(self._switch.ingresses, LAUNCH_DBM)
        levels |= dict.fromkeys(self._switch.lit().values(), LAUNCH_DBM - LOSS_DB)
        return f"({','.join(f'{levels.get(p, DARK_DBM):.2f}' for p in self._ports(ports, self._switch.ports))})"

    @_on("OXC:BOOT:MODE")
    def _set_boot_mode(self, mode: str) -> None:
        if mode.upper() not in _BOOT_MODES:
            raise ScpiError(-224)
        self._switch.boot_mode = _BOOT_MODES[mode.upper()]

    @_on("OXC:BOOT:MODE?")
    def _boot_mode(self) -> str:
        return self._switch.boot_mode

    @_on("SYSTem:COMMunicate:NETWork:ADDRess?")
    def _network(self) -> str:
        return f'IP="{self._host}" Gateway="0.0.0.0" Mask="255.255.255.255" Broadcast="{self._host}"'

    @_on("SYSTem:ERRor?", "SYSTem:ERRor:NEXT?", "STATus:QUEue?", "STATus:QUEue:NEXT?")
    def _next_error(self) -> str:
        return self._described(self.status.next_error())

    @_on("SYSTem:ERRor:ALL?")
    def _all_errors(self) -> str:
        return ",".join(map(self._described, self.status.take_errors()))

    @_on("SYSTem:ERRor:CODE?", "SYSTem:ERRor:CODE:NEXT?")
    def _next_code(self) -> str:
        return str(self.status.next_error())

    @_on("SYSTem:ERRor:CODE:ALL?")
    def _all_codes(self) -> str:
        return ",".join(map(str, self.status.take_errors()))

    @_on("SYSTem:ERRor:COUNt?")
    def _error_count(self) -> str:
        return str(self.status.error_count())

    def _described(self, code: int) -> str:
        return f'{code},{"" if Quirk.TIGHT_ERRORS in self._quirks else " "}"{ERROR_TEXTS[code]}"'

    @_on("SYSTem:VERSion?")
    def _version(self) -> str:
        return "1999.0"

    @_on("*IDN?")
    def _identity(self) -> str:
        return ",".join(self._switch.identity)

    @_on("*RST")
    def _reset(self) -> None:
        with self._switch.held():
            self._disconnect_all()
            self._switch.enable(self._switch.ports)

    @_on("*CLS")
    def _clear(self) -> None:
        self.status.clear()

    @_on("*ESR?")
    def _events(self) -> str:
        return str(self.status.take_events())

    @_on("*ESE")
    def _set_event_mask(self, mask: str) -> None:
        self.status.event_mask = _byte(mask)

    @_on("*ESE?")
    def _event_mask(self) -> str:
        return str(self.status.event_mask)

    @_on("*SRE")
    def _set_service_mask(self, mask: str) -> None:
        self.status.service_mask = _byte(mask) & ~SUMMARY_BIT

    @_on("*SRE?")
    def _service_mask(self) -> str:
        return str(self.status.service_mask)

    @_on("*STB?")
    def _status_byte(self) -> str:
        return str(self.status.status_byte(reply_waiting=bool(self._replies)))

    @_on("*OPT?")
    def _options(self) -> str:
        return "0"

    @_on("*TST?")
    def _self_test(self) -> str:
        return "1" if self._switch.failed() else "0"

    @_on("*WAI")
    def _wait(self) -> None:
        while not (Quirk.EARLY_OPC in self._quirks or self.closed or self._switch.settle(timeout_s=0.1)):
            pass

    @_on("*OPC")
    def _mark_complete(self) -> None:
        self._wait()
        self.status.complete()

    @_on("*OPC?")
    def _complete(self) -> str:
        self._wait()
        return "1"
