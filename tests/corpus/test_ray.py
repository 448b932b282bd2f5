"""A head without cores and its workers, all on loopback."""

import os
import secrets
import socket
import subprocess
import sys

import pytest

from tests.corpus.test_packing import contents
from tests.test_faults import wait_for
from tests.tones import read_manifest, write_corpus

CLUSTER = """
import sys
from ray._private.node import Node
from ray.cluster_utils import Cluster

Node.start_api_server = lambda *_, **__: None  # it would ask the network which cloud this is
small = {"node_ip_address": "127.0.0.1", "object_store_memory": 80 * 2**20}
cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False, **small})
worker = cluster.add_node(num_cpus=1, num_gpus=1, **small)
print(cluster.address, flush=True)
for _ in sys.stdin:
    cluster.remove_node(worker, allow_graceful=False)
    worker = cluster.add_node(num_cpus=1, num_gpus=1, **small)
    print("replaced", flush=True)
cluster.shutdown()
"""
LOOPBACK = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
}


@pytest.fixture(scope="module")
def cluster():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", CLUSTER], env=os.environ | LOOPBACK, **pipes
    ) as process:
        process.address = process.stdout.readline().strip()
        yield process


def start(cluster, folder, *arguments):
    command = [sys.executable, "-m", "harken", *map(str, arguments), "--ray", cluster.address]
    return subprocess.Popen(
        command, cwd=folder, env=os.environ | LOOPBACK, stderr=subprocess.PIPE, text=True
    )


def finish(process, status=0):
    messages = process.communicate(timeout=120)[1]
    assert process.returncode == status and "Traceback" not in messages, messages
    return messages


@pytest.mark.full
def test_a_worker_is_killed_and_the_bytes_are_those_of_the_local_pool(
    cluster, harken_cli, tmp_path
):
    records = read_manifest(write_corpus(tmp_path / "wav", 12))
    lines = {each["id"]: f"cat {tmp_path}/wav/{each['audio_filepath']} |" for each in records}
    lines["u7"] = f"mkdir {tmp_path}/once && sleep 60; {lines['u7']}"
    (tmp_path / "wav.scp").write_text("".join(f"{id} {line}\n" for id, line in lines.items()))
    (tmp_path / "text").write_text("".join(f"{each['id']} {each['text']}\n" for each in records))
    flags = "--shard-size", 3, "--allow-commands"
    process = start(cluster, tmp_path, "prepare", ".", "far", *flags)
    wait_for(process, tmp_path / "once")
    print("kill", file=cluster.stdin, flush=True)
    assert cluster.stdout.readline() == "replaced\n"
    finish(process)
    harken_cli("prepare", tmp_path, tmp_path / "near", *flags)
    assert contents(tmp_path / "far") == contents(tmp_path / "near")
    assert not list((tmp_path / "far").glob(".*partial"))


@pytest.mark.full
def test_features_and_transcripts_are_those_of_the_local_pool(
    cluster, trained_run, harken_cli, tmp_path
):
    manifest = write_corpus(tmp_path / "wav", 250)
    finish(start(cluster, tmp_path, "features", "wav/manifest.jsonl", "ark:far.ark", "dither=1"))
    harken_cli("features", manifest, f"ark:{tmp_path}/near.ark", "dither=1")
    assert (tmp_path / "far.ark").read_bytes() == (tmp_path / "near.ark").read_bytes()
    finish(
        start(
            cluster,
            tmp_path,
            "transcribe",
            trained_run,
            manifest,
            "--format",
            "json",
            "--out",
            "far",
        )
    )
    harken_cli("transcribe", trained_run, manifest, "--format", "json", "--out", tmp_path / "near")
    assert contents(tmp_path / "far") == contents(tmp_path / "near")
    texts = [each["text"] for each in read_manifest(tmp_path / "far/hyp.jsonl")]
    assert sum(a == b["text"] for a, b in zip(texts, read_manifest(manifest), strict=True)) > 230


@pytest.mark.full
def test_a_workers_fault_is_one_message(cluster, tmp_path):
    (tmp_path / "cut.tar").write_bytes(b"x" * 700)
    assert "error: cut.tar" in finish(start(cluster, tmp_path, "prepare", "cut.tar", "out"), 1)


def test_no_cluster_and_no_extra_are_named(tones, harken_cli, tmp_path, monkeypatch):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        command = "prepare", tones.dev, tmp_path, "--ray", f"127.0.0.1:{silent.getsockname()[1]}"
        assert "Cannot join Ray" in harken_cli(*command, status=1).err
        monkeypatch.setitem(sys.modules, "ray", None)
        assert "pip install '.[ray]'" in harken_cli(*command, status=1).err


@pytest.mark.full
def test_work_for_gpus_gets_one_and_keeps_its_process(cluster):
    code = f"""if True:
        import os, ray
        from harken.corpus.pool import map_in_order

        def work(_):
            return os.getpid(), len(ray.get_gpu_ids())

        for on_gpus in (False, True):
            found = set(map_in_order(work, range(3), None, {cluster.address!r}, on_gpus=on_gpus))
            assert [gpus for _, gpus in found] == [on_gpus], found
    """
    subprocess.run([sys.executable, "-c", code], env=os.environ | LOOPBACK, check=True, timeout=120)
