import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocs_emulator.dialect import Quirk
from ocs_emulator.faults import FailedPort
from ocs_emulator.scpi import MAX_MESSAGE_BYTES, Framer, channel_list, channels
from ocs_emulator.session import Session
from ocs_emulator.status import MAX_ERRORS
from ocs_emulator.switch import OpticalSwitch
from tests.ocs_emulator.rig import RecordedFibres

CONN = ":oxc:swit:conn:"


def ask(message, quirks=(), switch=None):
    switch = switch or OpticalSwitch(16, switching_s=0)
    switch.replace({1: 17, 2: 18})
    return Session(switch, quirks).answer(message.encode()).decode().removesuffix("\r\n")


@pytest.mark.parametrize(
    ("message", "reply"),
    [
        (CONN + "add (@3, 4),(@20,19);stat?", "(@1,2,3,4),(@17,18,20,19)"),
        (CONN + "add (@1),(@18);stat?", "(@1),(@18)"),
        (CONN + "only (@3:5),(@22:20); stat?", "(@3,4,5),(@22,21,20)"),
        (CONN + "sub (@1),(@17);stat?", "(@2),(@18)"),
        (CONN + "sub (@1),(@18);stat?", "(@1,2),(@17,18)"),
        (CONN + "sub (@1,2,3),(@);stat?", "(@),(@)"),
        (CONN + "sub (@),(@18);stat?", "(@1),(@17)"),
        (CONN + "port? 2;port? 17;port? 9", '"18";"1";""'),
        ("OXC:SWITch:conn:STATE?;*opc?;PORT? 1;:oxc:swit:size?;", '(@1,2),(@17,18);1;"17";16,16'),
        (":oxc:swit:disc:all;" + CONN + "stat?", "(@),(@)"),
        ("*RST;" + CONN + "stat?", "(@),(@)"),
        (":oxc:swit:port:dis (@2,4);enab (@4);stat? (@2,4)", "(D,E)"),
        (":oxc:swit:port:dis (@2);:pmon:pow? (@1,17,18)", "(-1.00,-2.50,-50.00)"),
        (":oxc:boot:mode?;mode aut;mode?", "DARK;AUTOSAVE"),
        ("*tst?;:syst:vers?;err:next?", '0;1999.0;0, "No error"'),
        ("bad;*opc;*esr?;*esr?;*cls;:syst:err?", '33;0;0, "No error"'),
    ],
)
def test_replies(message, reply):
    assert ask(message) == reply


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (CONN + "add (@3,4),(@19)", -220),
        (CONN + "add (@3,17),(@19,20)", -222),
        (CONN + "only (@3),(@33)", -222),
        (CONN + "only (@3,3),(@19,20)", -224),
        (CONN + "only (@1:999999999),(@19)", -223),
        (CONN + "only (@3),(@19", -171),
        (CONN + "only (@3,),(@19)", -171),
        (CONN + "only 3,19", -104),
        (CONN + "only (@3)", -109),
        (CONN + "only (@3),(@19),", -102),
        (CONN + "sub (@1,2),(@17)", -220),
        (CONN + "port? 0", -222),
        (":oxc:swit:disc:all 1", -108),
        (":oxc:switc:disc:all", -113),
        (":oxc:swit:size", -113),
        ("*rst\x00", -101),
    ],
)
def test_a_bad_command_queues_its_error_and_changes_nothing(command, code):
    error, state = ask(f"{command};:syst:err?;{CONN}stat?").split(";")
    assert error.startswith(f'{code}, "') and state == "(@1,2),(@17,18)"


def test_a_full_error_queue_ends_in_overflow():
    errors = ask("bad;" * 100 + ":syst:err?;" * (MAX_ERRORS + 1)).split(";")
    assert [error.split(",")[0] for error in errors] == ["-113"] * (MAX_ERRORS - 1) + ["-350", "0"]


@pytest.mark.parametrize(
    ("quirk", "message", "reply"),
    [
        (Quirk.STRICT_ADD, CONN + "add (@1),(@19);:syst:err?", '-221, "Settings conflict"'),
        (Quirk.STRICT_SUB, CONN + "sub (@3),(@19);:syst:err?", '-221, "Settings conflict"'),
        (Quirk.VAGUE_ERRORS, CONN + "add (@99),(@19);:syst:err?", '-220, "Parameter error"'),
        (Quirk.NO_RANGES, CONN + "add (@3:4),(@19:20);:syst:err?", '-171, "Invalid expression"'),
        (Quirk.REFUSE_FAILED, CONN + "add (@9),(@19);:syst:err?", '-240, "Hardware error"'),
        (Quirk.TIGHT_ERRORS, ":syst:err?", '0,"No error"'),
        (Quirk.SPLIT_REPLIES, CONN + "port? 1;*opc?", '"17"\r\n1'),
        (Quirk.BARE_EMPTY, CONN + "port? 9", ""),
    ],
)
def test_a_quirk_gives_the_other_reading(quirk, message, reply):
    switch = OpticalSwitch(16, switching_s=0)
    switch.inject(FailedPort(9))
    assert ask(message, [quirk], switch) == reply != ask(message, [], switch)


def test_quirks_of_timing():
    session = Session(OpticalSwitch(16, switching_s=5), [Quirk.EARLY_OPC, Quirk.LATE_STATE])
    assert session.answer(f"{CONN}add (@1),(@17);*opc?;stat?;*rst".encode()) == b"1;(@),(@)\r\n"


@pytest.mark.parametrize(("quirks", "darkened"), [([], {18}), ([Quirk.ONLY_INTERRUPTS], {17, 18})])
def test_only_darkens(quirks, darkened):
    fibres = RecordedFibres()
    ask(CONN + "only (@1),(@17);*wai", quirks, OpticalSwitch(16, fibres, switching_s=0))
    assert fibres.events[1] == ("darken", darkened) and fibres.carrying == {1: 17}


@given(st.lists(st.integers(0, 9999)))
def test_channel_lists_round_trip(ports):
    assert channels(channel_list(ports)) == ports


@given(st.lists(st.text("ab;\r\n", max_size=6)))
def test_framing_does_not_depend_on_how_the_stream_is_cut(pieces):
    framer = Framer()
    cut = [message for piece in pieces for message in framer.feed(piece.encode())]
    assert cut == Framer().feed("".join(pieces).encode())


def test_an_endless_message_is_refused_whole():
    framer, session = Framer(), Session(OpticalSwitch(4))
    assert not any(framer.feed(b"*idn?;" * 10_000) for _ in range(50))
    long, short = framer.feed(b"\n:syst:err?\n")
    assert len(long) == MAX_MESSAGE_BYTES + 1 and session.answer(long) == b""
    assert session.answer(short).startswith(b"-363")


def test_the_status_byte_sums_up_errors_events_and_waiting_replies():
    assert ask("*stb?") == "0"
    assert ask("bad;*stb?") == "4"
    assert ask("*ese 32;*sre 96;bad;*stb?;*ese?;*sre?;*cls;*stb?") == "100;32;32;16"
    assert ask("*ese 256;*ese?;:syst:err:code?") == "0;-222"


def test_the_error_queue_can_be_counted_and_emptied_at_once():
    assert ask("bad;*sre;:syst:err:coun?;:syst:err:code:all?;:syst:err:all?") == '2;-113,-109;0, "No error"'


def test_a_switch_need_not_be_square():
    session = Session(OpticalSwitch(2, egresses=5))
    assert session.answer(b":oxc:swit:size?;conn:add (@2),(@7);stat?") == b"2,5;(@2),(@7)\r\n"
