"""The core's slow questions, answered. A driver calls this wherever waiting does no harm."""

from netmodel.control.actions import Ask, AskAdmission, AskRoutes
from netmodel.control.automation.admission import plan_admission
from netmodel.control.automation.advisor import Advisor, NotNow
from netmodel.control.automation.proposal import make_proposal
from netmodel.control.automation.routing import update_routes
from netmodel.control.observations import AdmissionPlanned, Observation, OcsRead, ProposalMade, RoutesFound
from netmodel.errors import InputError


def answer(advisor: Advisor, ask: Ask) -> RoutesFound | ProposalMade | AdmissionPlanned:
    if isinstance(ask, AskAdmission):
        return AdmissionPlanned(ask.request, plan_admission(advisor, ask.question))
    if isinstance(ask, AskRoutes):
        return RoutesFound(ask.request, update_routes(advisor, ask.question))
    try:
        return ProposalMade(ask.request, make_proposal(advisor, ask.question))
    except (InputError, NotNow) as error:
        return ProposalMade(ask.request, None, str(error), unsafe=isinstance(error, InputError))


def without(lost: Observation) -> Observation | None:
    """What the core is told in place of an answer that it could not take in."""
    match lost:
        case RoutesFound():
            return RoutesFound(lost.request, None)
        case ProposalMade():
            return ProposalMade(lost.request, None, "the controller could not check the plan")
        case AdmissionPlanned():
            return AdmissionPlanned(lost.request, None)
        case OcsRead(request=int()):
            return OcsRead(lost.ocs, None, "the controller could not take in its answer", lost.request)
    return None
