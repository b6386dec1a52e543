"""The core's two slow questions, answered. A driver calls this wherever waiting does no harm."""

from netmodel.control.actions import AskProposal, AskRoutes
from netmodel.control.automation.advisor import Advisor, NotNow
from netmodel.control.automation.proposal import make_proposal
from netmodel.control.automation.routing import update_routes
from netmodel.control.observations import ProposalMade, RoutesFound
from netmodel.errors import InputError


def answer(advisor: Advisor, ask: AskRoutes | AskProposal) -> RoutesFound | ProposalMade:
    if isinstance(ask, AskRoutes):
        return RoutesFound(ask.request, update_routes(advisor, ask.question))
    try:
        return ProposalMade(ask.request, make_proposal(advisor, ask.question))
    except (InputError, NotNow) as error:
        return ProposalMade(ask.request, None, str(error), unsafe=isinstance(error, InputError))
