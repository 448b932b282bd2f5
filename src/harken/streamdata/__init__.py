"""Turn shards into padded batches, by stages that each map an iterator to an iterator.

A sample is a dictionary. A function here that takes `source` is a stage factory: call it with the
other arguments to get a stage, which can be pickled. A `handler` is given each exception, and
returns True to skip the item or False to end the stream. The names follow PaddleSpeech's and
WebDataset's.
"""

from harken.shards.cache import lru_cleanup
from harken.shards.urls import pipe_cleaner
from harken.streamdata.audio_stages import (
    Batch,
    audio_cmvn,
    audio_compute_fbank,
    audio_data_filter,
    audio_padding,
    audio_resample,
    audio_tokenize,
)
from harken.streamdata.augmentation import (
    audio_colour,
    audio_gain,
    audio_spec_aug,
    audio_speed_perturb,
    audio_stretch,
)
from harken.streamdata.codecs import decode, numpy_dumps, xdecode
from harken.streamdata.cycling import MockDataset, repeatedly, with_epoch, with_length
from harken.streamdata.fields import (
    associate,
    extract_keys,
    getfirst,
    map,
    map_dict,
    map_tuple,
    rename,
    rename_keys,
    to_tuple,
    transform_with,
)
from harken.streamdata.flow import (
    batched,
    detshuffle,
    dynamic_batched,
    info,
    placeholder,
    rsample,
    seeded,
    select,
    shuffle,
    slice,
    sort,
    unbatched,
)
from harken.streamdata.fluent import FluidWrapper, WebDataset, WebLoader
from harken.streamdata.handlers import (
    ignore_and_continue,
    ignore_and_stop,
    reraise_exception,
    warn_and_continue,
    warn_and_stop,
)
from harken.streamdata.loader import ShardLoader
from harken.streamdata.mixing import RandomMix, RoundRobin
from harken.streamdata.noise import audio_add_noise, audio_reverberate
from harken.streamdata.pipeline import DataPipeline
from harken.streamdata.readers import (
    cached_tarfile_samples,
    cached_tarfile_to_samples,
    tarfile_samples,
    tarfile_to_samples,
)
from harken.streamdata.shard_lists import (
    MultiShardSample,
    ResampledShards,
    SimpleShardList,
    non_empty,
    resampled,
    same_on_every_node,
    shardspec,
    single_node_only,
    split_by_node,
    split_by_worker,
)
from harken.streamdata.stage import PipelineStage, pipelinefilter
from harken.streamdata.writers import ShardWriter, TarWriter

__all__ = [
    "Batch",
    "DataPipeline",
    "FluidWrapper",
    "MockDataset",
    "MultiShardSample",
    "PipelineStage",
    "RandomMix",
    "ResampledShards",
    "RoundRobin",
    "ShardLoader",
    "ShardWriter",
    "SimpleShardList",
    "TarWriter",
    "WebDataset",
    "WebLoader",
    "associate",
    "audio_add_noise",
    "audio_cmvn",
    "audio_colour",
    "audio_compute_fbank",
    "audio_data_filter",
    "audio_gain",
    "audio_padding",
    "audio_resample",
    "audio_reverberate",
    "audio_spec_aug",
    "audio_speed_perturb",
    "audio_stretch",
    "audio_tokenize",
    "batched",
    "cached_tarfile_samples",
    "cached_tarfile_to_samples",
    "decode",
    "detshuffle",
    "dynamic_batched",
    "extract_keys",
    "getfirst",
    "ignore_and_continue",
    "ignore_and_stop",
    "info",
    "lru_cleanup",
    "map",
    "map_dict",
    "map_tuple",
    "non_empty",
    "numpy_dumps",
    "pipe_cleaner",
    "pipelinefilter",
    "placeholder",
    "rename",
    "rename_keys",
    "repeatedly",
    "reraise_exception",
    "resampled",
    "rsample",
    "same_on_every_node",
    "seeded",
    "select",
    "shardspec",
    "shuffle",
    "single_node_only",
    "slice",
    "sort",
    "split_by_node",
    "split_by_worker",
    "tarfile_samples",
    "tarfile_to_samples",
    "to_tuple",
    "transform_with",
    "unbatched",
    "warn_and_continue",
    "warn_and_stop",
    "with_epoch",
    "with_length",
    "xdecode",
]
