"""The address prefixes by which switches can know a whole rack."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from ipaddress import IPv4Address


def rack_prefixes(rack_of: Mapping[str, str]) -> dict[str, list[str]]:
    """Given each address's rack: the fewest prefixes, such as 10.1.0.0/28, that each hold addresses of one rack alone.

    Each is as long as it can be, and comes with its addresses. An address that would be alone in one is left out.
    """
    text = {int(IPv4Address(ip)): ip for ip in rack_of}

    def divide(numbers: list[int]) -> Iterator[tuple[str, list[str]]]:
        if len(numbers) < 2:
            return
        free_bits = (numbers[0] ^ numbers[-1]).bit_length()
        first = numbers[0] >> free_bits << free_bits
        if len({rack_of[text[number]] for number in numbers}) == 1:
            yield f"{IPv4Address(first)}/{32 - free_bits}", [text[number] for number in numbers]
        else:
            half = bisect_left(numbers, first | 1 << (free_bits - 1))
            yield from divide(numbers[:half])
            yield from divide(numbers[half:])

    return dict(divide(sorted(text)))
