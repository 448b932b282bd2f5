"""A stored model's network, ready to decode."""

import math

import torch

from harken.cores import usable_cores
from harken.models.description import ModelSpec
from harken.models.inference import weight_cache
from harken.models.inference.precision import choose_precision, convert
from harken.models.memory import naming_shortage
from harken.models.network import Network, choose_device, load_network
from harken.models.registry import dynamic_import

# A GPU takes so many of a CPU's batches at once.
_BYTES_FOR_A_BATCH, _MOST_BATCHES = 4 * 2**30, 8


def load_to_decode(spec: ModelSpec, device: str | None, precision: str) -> Network:
    target, kind = choose_device(device), dynamic_import(spec.description.network)
    with naming_shortage("load the model"):
        network: Network = kind.empty(spec) if kind.is_all_weights else load_network(spec, "cpu")
        precision = choose_precision(precision, network.size, target)

        def converted(whole: Network) -> Network:
            convert(whole, precision, target)
            return whole

        if not kind.is_all_weights:
            network = converted(network)
        elif precision == "float32":
            network = converted(load_network(spec, "cpu"))
        else:
            weights = weight_cache.cached(
                spec,
                f"{precision}-{target.type}",
                converted(network).state_dict(),
                lambda: converted(load_network(spec, "cpu")).state_dict(),
            )
            network.load_state_dict(weights, assign=True)
        network.to(target).precision = precision
    if target.type == "cuda":
        free_bytes = torch.cuda.mem_get_info(target)[0]
        network.batch_seconds *= min(max(1, free_bytes / _BYTES_FOR_A_BATCH), _MOST_BATCHES)
    else:
        torch.set_num_threads(cores := min(torch.get_num_threads(), usable_cores()))
        network.cores = cores if network.frames_at_once < math.inf else 1
    return network
