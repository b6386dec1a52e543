"""The agent of one host, in the edge deployment. It hears HNSAs from its ToR, and chooses each flow's whole path."""

from agents.protocol.agent import Datapath, ProtocolAgent, Route
from agents.protocol.network import FrozenModel
from netmodel.routing.deployment import FABRIC_PORT, Deployment


class HostAgent(ProtocolAgent):
    def __init__(
        self, name: str, network: FrozenModel, deployment: Deployment, datapath: Datapath, seed: int = 0
    ) -> None:
        super().__init__(name, network, deployment, datapath, seed)
        layout = network.layout
        self._tor = layout.fabric.index[layout.fabric.host[name].switch]
        self._pods = layout.address[1][layout.host_switch].tolist()
        self._pod = int(layout.address[1][self._tor])

    def heard(self, now_s: float, port: int, frame: bytes) -> None:
        if port == FABRIC_PORT:
            self.database.take(now_s, frame)

    def is_first_hop(self) -> bool:
        return True

    def decide(self, host: int) -> Route:
        """As its ToR would, and then as the chosen aggregation switch would. From a core, one path leads on."""
        if self.network.layout.host_switch[host] == self._tor:
            return ()
        uplinks = [plane := self.database.decide(self._tor, host)]
        if plane is not None and self._pods[host] != self._pod:
            uplinks.append(self.database.decide(self.database.aggregation(self._tor, plane), host))
        return tuple(self.network.half + 1 + uplink for uplink in uplinks if uplink is not None)

    def works(self, route: Route, host: int) -> bool:
        plane, *lanes = (port - self.network.half - 1 for port in route)
        database, above = self.database, self.database.aggregation(self._tor, plane)
        return database.leads(self._tor, plane, host) and all(database.leads(above, lane, host) for lane in lanes)
