"""A comparison's findings in sentences, alike in the terminal and on the page."""

from mirrorplane.comparison.designs import KINDS, OWN
from mirrorplane.comparison.sweep import NEARLY_FULL_SPEED, Comparison, PricedDesign, cheapest, choice
from mirrorplane.experiments.results.wording import counted

MARGIN = f"{NEARLY_FULL_SPEED - 1:.0%}"


def money(comparison: Comparison, amount: float) -> str:
    return f"{amount:,.0f} {comparison.prices.currency}"


def described(offer: PricedDesign) -> str:
    """Such as "a leaf-spine with 8 uplinks a ToR"."""
    design = offer.design
    if design.kind == OWN:
        return f"your {design.title}"
    article = "an" if design.title[0] in "aeiou" else "a"
    return f"{article} {design.title} with {counted(design.uplinks, 'uplink')} a ToR"


def non_blocking(comparison: Comparison) -> PricedDesign:
    """The leaf-spine that is a perfect network."""
    return max((offer for offer in comparison.offers if offer.design.kind == "leafspine"), key=lambda offer: offer.cost)


def best_of_each_kind(comparison: Comparison) -> list[PricedDesign]:
    """The cheapest that suffices or, if none does, the fastest. Each of the user's own fabrics is a kind."""
    kinds = [[offer for offer in comparison.offers if offer.design.kind == kind] for kind in KINDS]
    kinds += [[offer] for offer in comparison.offers if offer.design.kind == OWN]
    best = [cheapest(own) or min(own, key=lambda offer: (offer.slowdown, offer.cost)) for own in kinds if own]
    return sorted(best, key=lambda offer: (not offer.suffices, offer.cost, offer.slowdown))


def answer(comparison: Comparison) -> list[str]:
    """The first sentence is the answer."""
    chosen, full = choice(comparison.offers), non_blocking(comparison)
    jobs = "every job" if len(comparison.jobs) > 1 else "the job"
    headline = f"The cheapest fabric on which {jobs} runs within {MARGIN} of a perfect network is {described(chosen)}"
    headline += f", at {money(comparison, chosen.cost)}"
    if chosen.cost < full.cost:
        saving = full.cost - chosen.cost
        headline += (
            f", which saves {money(comparison, saving)} ({_percent(saving / full.cost)}) on a non-blocking leaf-spine"
        )
    sentences = [f"{headline}.", _optics_against_the_rest(comparison)]
    if "rail" in chosen.design.kind:
        sentences.append(_without_rails(comparison))
    return sentences


def _percent(part: float) -> str:
    return f"{part:.1%}" if part > 0.99 else f"{part:.0%}"


def _with_and_without_optics(offers: list[PricedDesign]) -> tuple[PricedDesign | None, PricedDesign]:
    optical = cheapest([offer for offer in offers if offer.design.parts.ocs_ports])
    return optical, choice([offer for offer in offers if not offer.design.parts.ocs_ports])


def _optics_against_the_rest(comparison: Comparison) -> str:
    optical, rival = _with_and_without_optics(comparison.offers)
    winner = f"The {rival.design.title} wins"
    if not optical:
        return f"{winner}: no optical fabric that fits the ToRs' ports comes within {MARGIN}."
    difference = money(comparison, abs(optical.cost - rival.cost))
    if optical is choice(comparison.offers):
        return f"Optics win: the cheapest fabric without them, {described(rival)}, costs {difference} more."
    return f"{winner}: the cheapest optical choice, {described(optical)}, costs {difference} more."


def _without_rails(comparison: Comparison) -> str:
    plain = choice([offer for offer in comparison.offers if "rail" not in offer.design.kind])
    return (
        "Rails need cables from the servers to other racks, which are not priced. "
        f"Without rails, the answer is {described(plain)}, at {money(comparison, plain.cost)}."
    )


def flips(comparison: Comparison) -> list[str]:
    """At which price of an OCS port the answer changes: among all fabrics, and among those without rails."""
    plain = [offer for offer in comparison.offers if "rail" not in offer.design.kind]
    among_all, among_plain = _flip(comparison, comparison.offers), _flip(comparison, plain)
    return [among_all[0].upper() + among_all[1:]] + [f"Without rails, {among_plain}"] * (among_plain != among_all)


def _flip(comparison: Comparison, offers: list[PricedDesign]) -> str:
    _, rival = _with_and_without_optics(offers)
    present = comparison.prices.ocs_port
    optical = [offer for offer in offers if offer.design.parts.ocs_ports and offer.suffices]
    if not optical:
        return f"no price of an OCS port changes the answer, since no optical fabric comes within {MARGIN}."
    price = max(present + (rival.cost - offer.cost) / offer.design.parts.ocs_ports for offer in optical)
    if price <= 0:
        return f"optics would not beat the {rival.design.title} even if OCS ports were free."
    prices = f"{money(comparison, price)}. It is priced here at {money(comparison, present)}"
    return f"optics beat the {rival.design.title} if an OCS port costs less than {prices}."
