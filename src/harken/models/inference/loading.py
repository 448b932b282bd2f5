"""Loading a stored model's network in the precision in which it will decode."""

import math

import torch

from harken.cores import usable_cores
from harken.models.description import ModelSpec
from harken.models.inference import weight_cache
from harken.models.inference.precision import choose_precision, convert
from harken.models.memory import explain_out_of_memory
from harken.models.network import Network, choose_device, load_network
from harken.models.registry import dynamic_import

# A GPU's batch is a multiple of a CPU's: one for each so many free bytes, up to a limit.
_BYTES_PER_BATCH, _MAX_BATCHES = 4 * 2**30, 8


def load_to_decode(spec: ModelSpec, device: str | None, precision: str) -> Network:
    target, cls = choose_device(device), dynamic_import(spec.description.network)
    with explain_out_of_memory("load the model"):
        network: Network = cls.empty(spec) if cls.can_skip_init else load_network(spec, "cpu")
        precision = choose_precision(precision, network.size, target)
        if not cls.can_skip_init:
            convert(network, precision, target)
        elif precision == "float32":
            network = convert(load_network(spec, "cpu"), precision, target)
        else:
            weights = weight_cache.cached(
                spec,
                f"{precision}-{target.type}",
                convert(network, precision, target).state_dict(),
                lambda: convert(load_network(spec, "cpu"), precision, target).state_dict(),
            )
            network.load_state_dict(weights, assign=True)
        network.to(target).precision = precision
    if target.type == "cuda":
        free_bytes = torch.cuda.mem_get_info(target)[0]
        network.batch_seconds *= min(max(1, free_bytes / _BYTES_PER_BATCH), _MAX_BATCHES)
    else:
        cores = min(torch.get_num_threads(), usable_cores())
        torch.set_num_threads(cores)
        network.cores = cores if network.max_group_frames < math.inf else 1
    return network
