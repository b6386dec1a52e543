"""The last minutes of traffic, so that a dashboard that is opened late still shows what happened."""

import time
from collections import deque

from controller.driver import Controller
from controller.web.models import SampleView

INTERVAL_S = 0.25  # Contention is often cured within a second.
_KEPT_S = 300


class History:
    def __init__(self) -> None:
        self._samples: deque[SampleView] = deque(maxlen=int(_KEPT_S / INTERVAL_S))

    def sample(self, controller: Controller) -> None:
        def carried_mbps(protocol: str) -> float | None:
            if traffic is None:
                return None
            return round(sum(mbps for key, mbps in traffic.carried_mbps.items() if key.protocol == protocol), 2)

        state = controller.state
        traffic, contended = state.rerouting.traffic, len(state.symptoms.congested)
        self._samples.append(
            SampleView(
                time=time.time(), tcp_mbps=carried_mbps("tcp"), udp_mbps=carried_mbps("udp"), contended_links=contended
            )
        )

    def after(self, epoch_s: float) -> list[SampleView]:
        return [sample for sample in self._samples.copy() if sample.time > epoch_s]
