import struct


def payloads(path):
    """The UDP payloads of a little-endian pcap file of Ethernet frames."""
    data, at = path.read_bytes(), 24
    while at < len(data):
        (size,) = struct.unpack_from("<I", data, at + 8)
        packet, at = data[at + 16 : at + 16 + size], at + 16 + size
        ip = packet[18:] if packet[12:14] == b"\x81\x00" else packet[14:]
        yield ip[(40 if ip[0] >> 4 == 6 else 4 * (ip[0] & 15)) + 8 :]
