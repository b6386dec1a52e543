"""What a switch can do, as far as it matters to us."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Abilities:
    tables: tuple[int, ...] = (0, 1)
    """The one table that we use, or the one that packets enter and the one for routes."""
    groups: bool = True
    arp_match: bool = True
    """Whether it can match the address that an ARP packet is for."""
    max_rules: int | None = None
    """In the table for routes. None if it has no limit that we know of."""
    counter_cache_s: float = 3.0
    """The longest that it may go on reporting an old count."""

    def losses(self) -> list[str]:
        """What the user does without."""
        lost = {
            "one table, so your own rules must keep clear of ours": len(self.tables) == 1,
            "no select groups, so a flow of many connections takes one path there": not self.groups,
            "no ARP address match, so ARP through it needs a running controller": not self.arp_match,
            f"{self.max_rules} rules, so connections and then flows may get no route of their own": self.max_rules,
        }
        return [text for text, applies in lost.items() if applies]
