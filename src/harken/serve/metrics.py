"""What `/metrics` tells Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.connections = Gauge("harken_connections", "Open uploads and streams.", registry=own)
        self.waiting = Gauge("harken_waiting_pieces", "That no batch has taken.", registry=own)
        self.refusals = Counter("harken_refusals", "By HTTP status.", ["status"], registry=own)
        self.audio = Counter("harken_audio_seconds", "Audio that came.", ["route"], registry=own)
        self.work = Histogram(
            "harken_work_seconds",
            "Time to transcribe a file, or a message of a stream.",
            ["route"],
            buckets=(0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300),
            registry=own,
        )
