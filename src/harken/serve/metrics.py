"""The Prometheus metrics that `/metrics` serves."""

from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        gauge, counter = partial(Gauge, registry=registry), partial(Counter, registry=registry)
        self.connections = gauge("harken_connections", "Open uploads and streams.")
        self.waiting = gauge("harken_waiting_pieces", "Pieces of audio that wait for a batch.")
        self.refusals = counter("harken_refusals", "Refused requests by HTTP status.", ["status"])
        self.audio = counter("harken_audio_seconds", "Seconds of audio received.", ["route"])
        self.work = Histogram(
            "harken_work_seconds",
            "Time to transcribe a file, or a message of a stream.",
            ["route"],
            buckets=(0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300),
            registry=registry,
        )
