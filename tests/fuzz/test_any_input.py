import subprocess
import sys
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz import seeds
from tests.fuzz.invariants import check_scpi, check_sflow


@st.composite
def damaged(draw, valid, pieces):
    data = bytearray(draw(st.sampled_from(valid)))
    for piece in draw(st.lists(pieces, max_size=4)):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.sampled_from([0, len(piece), len(piece), len(data)]))] = piece
    return bytes(data)


SCPI_PIECES = st.sampled_from([bytes([c]) for c in b":;,()@?*\"' \r\n\0\xff-09"] + [b"9" * 5000, b"1:99999"])
SFLOW_PIECES = st.binary(max_size=4) | st.sampled_from([b"\xff" * 4, bytes(4), b"\0\0\0\x01"])


@settings(max_examples=400)
@given(damaged(seeds.SCPI, SCPI_PIECES) | st.binary())
def test_any_scpi_message_leaves_a_sound_switch(data):
    check_scpi(data)


@settings(max_examples=400)
@given(damaged(seeds.SFLOW, SFLOW_PIECES))
def test_any_datagram_is_decoded_or_refused(data):
    check_sflow(data)


def test_a_share_of_the_seeded_fuzzing_finds_nothing():
    command = [sys.executable, "-m", "tests.fuzz.seeded", "120"]
    fuzzed = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (fuzzed.stdout, fuzzed.stderr, fuzzed.returncode) == ("", "", 0)
