import struct


def payloads(path):
    """The UDP payloads of a little-endian pcap file of Ethernet frames."""
    data, at = path.read_bytes(), 24
    while at < len(data):
        (size,) = struct.unpack_from("<I", data, at + 8)
        packet, at = data[at + 16 : at + 16 + size], at + 16 + size
        ip = packet[18:] if packet[12:14] == b"\x81\x00" else packet[14:]
        yield ip[(40 if ip[0] >> 4 == 6 else 4 * (ip[0] & 15)) + 8 :]


def write_pcap(path, datagrams):
    """Wrap each payload in UDP to sFlow's port, over raw IPv4, as tcpdump wants it."""
    with path.open("wb") as file:
        file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 101))
        for data in datagrams:
            size, loopback = 28 + len(data), bytes([127, 0, 0, 1])
            file.write(struct.pack("<IIII", 0, 0, size, size))
            file.write(struct.pack("!BBHIBBH4s4s", 0x45, 0, size, 0, 64, 17, 0, loopback, loopback))
            file.write(struct.pack("!HHHH", 6343, 6343, size - 20, 0) + data)
