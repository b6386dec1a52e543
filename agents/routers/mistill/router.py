"""Distilled models as routers. Their answers are the model's own: nothing here checks or repairs a route."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch

from agents.routers.exact.layout import Layout, Reader
from agents.routers.exact.routers import ArrayRouter
from agents.routers.mistill.evaluation import advertise
from agents.routers.mistill.fields import SHIPPED
from agents.routers.mistill.model import Model
from agents.routers.mistill.recipe import Recipe
from agents.routers.mistill.runs import Distilled, misfit
from netmodel.fabric.topology import Utilization


class Mistill(ArrayRouter):
    """Routes by whichever of its models, all of one policy, fits the fabric."""

    def __init__(self, choices: Sequence[Distilled]) -> None:
        torch.set_num_threads(1)
        self.choices, self.splits = choices, choices[0].recipe.splits
        self._model: Model | None = None

    def model(self, layout: Layout) -> Model:
        if self._model is None or self._model.layout is not layout:
            fitting = [choice for choice in self.choices if choice.fits(layout)]
            if not fitting and len(self.choices) > 1:
                wanted = Recipe(fabric=layout.fabric.name, policy=self.choices[0].recipe.policy)
                raise misfit(f"no mistill-{wanted.policy} model is shipped for", layout, wanted)
            self._model = (fitting or self.choices)[0].on(layout)
        return self._model

    def shares(self, reader: Reader, utilization: Utilization, hosts: np.ndarray, switches: np.ndarray) -> np.ndarray:
        model = self.model(reader.layout)
        locations = np.broadcast_to(switches, (len(hosts), len(switches)))
        heard = np.zeros((reader.layout.switches, 1), dtype=bool)
        heard[model.picks(hosts, locations)] = True
        messages = np.zeros((1, len(heard)), dtype=np.uint64)
        messages[:, heard[:, 0]] = advertise(model, reader.read(utilization, heard, heard)[:, heard[:, 0]])
        return model.decide(messages, np.zeros_like(hosts), hosts, locations)


@cache
def shipped(policy: str) -> tuple[Distilled, ...]:
    return tuple(Distilled.load(path) for path in sorted(SHIPPED.glob(f"{policy}-*.safetensors")))


class MistillLcp(Mistill):
    def __init__(self) -> None:
        super().__init__(shipped("lcp"))


class MistillMinMax(Mistill):
    def __init__(self) -> None:
        super().__init__(shipped("minmax"))


class MistillWcmp(Mistill):
    def __init__(self) -> None:
        super().__init__(shipped("wcmp"))


def from_file(path: Path | str) -> Mistill:
    """The router for a file that `train mistill` wrote."""
    return Mistill([Distilled.load(path)])
