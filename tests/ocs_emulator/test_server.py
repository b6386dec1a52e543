import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import pyvisa
import requests

from netmodel.errors import InputError
from ocs_emulator.dialect import Quirk
from ocs_emulator.server import Server
from runtime.settings import Address
from tests.ocs_emulator.rig import RecordedFibres, eventually, served


def connect(address):
    return socket.create_connection(address, timeout=20)


def ask(client, message):
    client.sendall(message)
    return client.makefile("rb").readline()


@pytest.mark.parametrize("terminator", ["\n", "\r\n", "\r"])
def test_pyvisa_drives_the_fibres(terminator):
    fibres = RecordedFibres()
    with served(fibres=fibres, switching_s=0.025) as server:
        name = f"TCPIP0::127.0.0.1::{server.address.port}::SOCKET"
        options = {"read_termination": "\r\n", "write_termination": terminator, "timeout": 20_000}
        with pyvisa.ResourceManager("@py").open_resource(name, **options) as ocs:
            assert "-16x16-" in ocs.query("*IDN?").split(",")[1]
            ocs.write(":oxc:swit:conn:only (@1),(@17);")
            assert ocs.query(":oxc:swit:conn:add (@2),(@20);*opc?;:system:error?") == '1;0, "No error"'
            assert fibres.carrying == {1: 17, 2: 20}


def test_a_script_that_never_reads_is_obeyed_to_its_last_line():
    with served(size=4096) as server:
        with connect(server.address) as client:
            client.sendall(b":oxc:swit:port:stat?\r\n" * 700 + b":oxc:swit:conn:only (@1),(@5000); stat?\r\n")
            eventually(lambda: server.switch.connections() == {1: 5000})
        with connect(server.address) as client:
            client.sendall(b"*idn?\n*idn?\n:oxc:swit:conn:only (@2),(@5000); stat?\n:oxc:swit:disc:all")
        eventually(lambda: server.switch.connections() == {2: 5000})
        server.drop_clients()
        assert server.switch.connections() == {2: 5000}, "a message with no terminator is not carried out"


@pytest.mark.parametrize(("quirks", "code"), [([], b"0,"), ([Quirk.SHARED_ERRORS], b"-113,")])
def test_whose_errors_a_client_sees(quirks, code):
    with served(quirks) as server, connect(server.address) as one, connect(server.address) as other:
        ask(one, b"nonsense;*opc?\n")
        assert ask(other, b":syst:err?\n").startswith(code)


def test_clients_work_side_by_side():
    def work(port):
        with connect(server.address) as client:
            return ask(client, b":oxc:swit:conn:add (@%d),(@%d);*wai;port? %d\n" % (port, port + 16, port))

    with served() as server, ThreadPoolExecutor(16) as pool:
        assert list(pool.map(work, range(1, 17))) == [b'"%d"\r\n' % port for port in range(17, 33)]


def test_a_client_past_the_limit_is_turned_away():
    with served([Quirk.ONE_CLIENT]) as server, connect(server.address) as one, connect(server.address) as two:
        assert two.recv(1) == b"" and ask(one, b"*opc?\n") == b"1\r\n"


def test_mirrors_outlast_the_server():
    with served() as server, connect(server.address) as client:
        ask(client, b":oxc:swit:conn:add (@1),(@17);*opc?\n")
        with pytest.raises(InputError, match="cannot listen"):
            Server(server.switch, server.address).start()
        server.stop()
        assert client.recv(1) == b""
        server.start()
        with connect(server.address) as again:
            assert ask(again, b":oxc:swit:conn:stat?\n") == b"(@1),(@17)\r\n"


def test_a_web_page_cannot_post_commands():
    with served() as server, requests.Session() as browser:
        browser.trust_env = False
        server.switch.replace({1: 17})
        with suppress(requests.ConnectionError):
            browser.post(f"http://{server.address}/", data="\n*RST\n", timeout=20)
        assert server.switch.connections() == {1: 17}


def test_the_command_serves_until_interrupted():
    command = [sys.executable, "-m", "mirrorplane", "ocs", "--size", "8", "--port", "0", "--quirk", "all"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with connect(Address.parse(process.stdout.readline().split()[-1])) as client:
                assert ask(client, b":oxc:swit:size?\n") == b"8,8\r\n"
                process.send_signal(signal.SIGINT)
                assert process.wait(20) == 0
        finally:
            process.kill()
