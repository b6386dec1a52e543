"""Which sizes the `parallel` worker can train with. Without torch, so that they can be checked before it starts."""

from dataclasses import dataclass

from netmodel.errors import InputError
from netmodel.jobs.announcement import ModelSizes, Parallelism
from netmodel.jobs.layout import expert_parameters, reduced_bytes

MAX_VALUES = 2**26
"""In a rank's weights, or in the activations that it keeps. All of a testbed's ranks share one machine's memory."""

_WIDTH = 4  # Narrow layers cost little processor time, whatever the number of parameters.


@dataclass(frozen=True)
class RankSizes:
    """One rank's share of the model and of a step's batch."""

    tokens: int
    layers: int
    width: int
    parameters: int
    expert_parameters: int


def rank_sizes(parallel: Parallelism, model: ModelSizes) -> RankSizes:
    """Refuses a model that cannot be divided evenly, since its traffic would not be what was announced."""
    tokens = model.microbatches * model.microbatch * model.sequence
    counted = f"a step's {tokens} tokens (microbatches x microbatch x sequence)"
    if model.bytes_per_value not in (2, 4):
        raise InputError(f"bytes_per_value must be 2 (bfloat16) or 4 (float32), not {model.bytes_per_value:g}")
    if not 2 <= reduced_bytes(parallel, model) <= 4:
        raise InputError(f"gradient_bytes must be 2 (bfloat16) or 4 (float32), not {model.gradient_bytes:g}")
    if parallel.cp * parallel.vpp > 1 or (parallel.ep > 1 and not parallel.splits_sequences):
        raise InputError("the worker has no cp or vpp, and no experts without sequence_parallel")
    if model.layers % parallel.pp:
        raise InputError(f"layers must be a multiple of pp: {model.layers} do not fill {parallel.pp} stages evenly")
    if tokens % parallel.tp:
        raise InputError(f"{counted} must be a multiple of tp, which is {parallel.tp}")
    if tokens // parallel.tp * model.top_k % parallel.ep:
        raise InputError(f"{counted} times top_k must be a multiple of tp x ep, which is {parallel.tp * parallel.ep}")

    shares, layers = parallel.tp * parallel.pp, model.layers // parallel.pp
    parameters = round((model.parameters - expert_parameters(parallel, model)) / shares)
    experts = round(expert_parameters(parallel, model) / (parallel.pp * parallel.ep * parallel.expert_tp))
    # Rows of `hidden` values: a gain, a bias, at least one embedding, and two for each unit of a layer's width.
    width = min(_WIDTH, (parameters // model.hidden - 3) // (2 * layers))
    if width < 1:
        least = shares * model.hidden * (3 + 2 * layers)
        raise InputError(
            f"these layers need at least {least:,} parameters, not {shares * parameters:,}, without experts"
        )
    if (values := max(parameters, experts, layers * model.top_k * tokens * model.hidden)) > MAX_VALUES:
        raise InputError(f"a rank would hold {values:,} values, past the limit of {MAX_VALUES:,}; scale the model down")
    return RankSizes(tokens // parallel.tp, layers, width, parameters, experts)
