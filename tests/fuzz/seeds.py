"""Valid inputs, for the fuzzers and the property tests to start from."""

import struct

from collector.synthetic import counter_sample, datagram, flow_sample, frame, tagged

SCPI = [
    b":oxc:swit:conn:add (@1,2),(@11,12);*opc?;:system:error?",
    b":OXC:SWITch:CONNect:ONLY (@1:4),(@12:9); stat?",
    b"oxc:swit:conn:sub (@1, 2),(@)",
    b"oxc:swit:conn:add (@3),(@16),mode",
    b"*CLS;:oxc:swit:conn:port? 1;*OPC?",
    b":oxc:swit:port:dis (@2,4);stat? (@2);enab (@2)",
    b":pmon:pow? (@1,9);:oxc:boot:mode aut;mode?",
    b"*idn?;*esr?;*tst?;*wai;*rst;:oxc:swit:disc:all;:oxc:swit:size?",
    b":syst:comm:netw:addr?;:syst:vers?",
]

_TCP = frame("10.0.0.1", "10.0.0.2", 6)
_EXPANDED = tagged(3, struct.pack("!11I", 1, 0, 7, 10, 10, 0, 0, 7, 0, 8, 1) + flow_sample(_TCP, 7)[64:])
SFLOW = [
    datagram([flow_sample(_TCP, 7), flow_sample(frame("10.0.0.3", "10.0.0.2"), 8)], 1),
    datagram([flow_sample(_TCP[:12] + b"\x81\x00\x00\x05\x88\x47\x00\x01\x01\x40" + _TCP[14:61], 7)], 2),
    datagram([flow_sample(_TCP[:12] + b"\x86\xdd\x60\0\0\0\0\0\x11" + bytes(60), 7), _EXPANDED], 3),
    datagram([counter_sample(7, 1, 2, "s1-eth2", ifoutoctets=1000), tagged(99, b"what")], 4),
]
