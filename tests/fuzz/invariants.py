"""What must hold for any input. The fuzzers and the seeded property tests both check these."""

import json
from contextlib import suppress

from collector.api import Api
from collector.datagram import Malformed, decode
from collector.definition import Definition
from collector.packet import KEYS, _by_layer, dissect
from collector.store import Store
from ocs_emulator.dialect import Quirk
from ocs_emulator.scpi import Framer
from ocs_emulator.session import Session
from ocs_emulator.switch import OpticalSwitch

DEFINITIONS = {name: Definition(keys=name, value="bytes", log=True, t=0.2) for name in KEYS}


def check_scpi(data):
    """No crash, one line a message, a sound switch, and no change by a lone command that failed."""
    switch = OpticalSwitch(8, switching_s=0)
    switch._told, switch._lit = {1: 9, 2: 10}, {1: 9, 2: 10}  # Without the thread that a change starts.
    session = Session(switch, [Quirk.EARLY_OPC])
    for message in Framer().feed(data + b"\n"):
        session.status.clear()
        before = switch.connections(), switch.disabled(), switch.boot_mode
        reply = session.answer(message)
        assert reply == b"" or (reply.endswith(b"\r\n") and reply.count(b"\n") == 1 and reply.isascii())
        errors = list(iter(session.status.next_error, 0))
        assert -240 not in errors and b"-240" not in reply, "an exception was taken for a hardware fault"
        if errors and b";" not in message:
            assert not reply and (switch.connections(), switch.disabled(), switch.boot_mode) == before
        connections = switch.connections()
        assert set(connections) <= set(switch.ingresses) and set(connections.values()) <= set(switch.egresses)
        assert len(set(connections.values())) == len(connections)


def check_sflow(data):
    """Refused or decoded, never more samples than bytes allow, and the API still gives valid JSON."""
    with suppress(Malformed):
        datagram = decode(data)
        assert 20 * (len(datagram.flows) + len(datagram.counters)) <= len(data)
        assert all(len(dissect(sample)) == len(KEYS) for sample in datagram.flows)
        framed = (sample for sample in datagram.flows if sample.header and not sample.bare)
        assert all(dissect(sample)[2:] == _by_layer(sample.header, sample.vlan) for sample in framed)
        store = Store()
        for name, definition in DEFINITIONS.items():
            store.define(name, definition)
        store.receive(data, "127.0.0.1", 1.0)
        store.agents.clear()  # Or the same bytes would be dropped as a duplicate.
        store.receive(data, "127.0.0.1", 2.0)
        api = Api(store, clock=lambda: 2.5)
        for target in ("/agents/json", "/dump/ALL/ALL/json"):
            status, document = api.answer("GET", target)
            assert status == 200 and json.dumps(document, allow_nan=False)
        store.sweep(1000.0)
        assert not store.agents and not store.ports
