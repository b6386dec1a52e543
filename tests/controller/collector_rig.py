from collector.api import Api
from collector.synthetic import counter_sample, datagram
from controller.telemetry.sflow_client import SflowClient


class ClientRig:
    """A real collector and its HTTP side, on a clock that the test moves."""

    def __init__(self, collector, monkeypatch):
        self.collector, self.now_s, self.sequence, self.requests = collector, 0.0, 0, []
        self.alter = lambda target, reply: reply
        answer = Api.answer

        def altered(_, method, target, body):
            self.requests.append((method, target))
            return self.alter(target, answer(Api(collector.store, lambda: self.now_s), method, target, body))

        monkeypatch.setattr(Api, "answer", altered)
        monkeypatch.setattr(collector.store, "sweep", lambda now_s: None)
        monkeypatch.setenv("http_proxy", "http://proxy.invalid")

    def client(self, **options):
        return SflowClient(self.collector.http, timeout_s=20, clock=lambda: self.now_s, **options)

    def send(self, samples, seconds=10):
        for _ in range(seconds):
            self.now_s, self.sequence = self.now_s + 1, self.sequence + 1
            ports = [counter_sample(40 + p, 16, p, "", ifoutoctets=125_000 * p * self.sequence) for p in (1, 2)]
            with self.collector.store.lock:
                self.collector.store.receive(datagram([*samples, *ports], self.sequence), "", self.now_s)
