"""How long a large language model takes from its configuration to a profile, and in what memory.

Each case is a new process with an empty cache of node times. Imports are not timed. Memory is the
largest sum over that process and its workers, with shared pages counted once. With no GPU, only the
export is measured, and no target is checked.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from scoreboard import Scoreboard

import apecore

LLAMA = {"model_type": "llama", "dtype": "bfloat16", "vocab_size": 128256}
LLAMA |= {"num_key_value_heads": 8, "max_position_embeddings": 8192}
FIELDS = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads")
SIZES = {"8B": (32, 4096, 14336, 32), "70B": (80, 8192, 28672, 64)}
TARGET_SECONDS = {"8B": 15, "70B": 30}
TARGET_NBYTES = {"8B": 4 << 30}
SETTINGS = {"prefill": {"batch": 1, "tokens": 2048}, "decode": {"batch": 8, "tokens": 4096}}


def measure_here(config, phase):
    """The child's part. It prints its times as JSON."""
    import torch._dynamo  # noqa: F401 (export imports it on first use)
    import transformers.models.llama.modeling_llama  # noqa: F401

    import ape
    import ape.frontends.torch.huggingface.generation
    import ape.frontends.torch.importing

    load_graph, profile = ape.load_graph, ape.profile
    start, cpu_start = time.perf_counter(), time.process_time()
    graph = load_graph("llm", config=config, phase=phase, **SETTINGS[phase])
    times = {"export": time.perf_counter() - start, "cpu": time.process_time() - cpu_start}
    if apecore.device_count():
        profile(graph, only=["local-gpu"]).estimate("local-gpu")
        times["whole"] = time.perf_counter() - start
    print(json.dumps({"nodes": len(graph.dag), **times}))


def tree_nbytes(process):
    total = 0
    with contextlib.suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += each.memory_full_info().pss
    return total


def measure(size, phase):
    with tempfile.TemporaryDirectory() as folder:
        fields = LLAMA | dict(zip(FIELDS, SIZES[size], strict=True))
        Path(folder, "config.json").write_text(json.dumps(fields))
        environment = os.environ | {"APE_CACHE_DIR": str(Path(folder, "cache"))}
        command, peak = [sys.executable, __file__, "--child", folder, phase], 0
        with psutil.Popen(command, env=environment, stdout=subprocess.PIPE) as child:
            while child.poll() is None:
                peak = max(peak, tree_nbytes(child))
                time.sleep(0.25)
            if child.returncode:
                sys.exit(f"{size} {phase} failed")
            return json.loads(child.stdout.read().splitlines()[-1]), peak


def main(cases):
    has_gpu = bool(apecore.device_count())
    board = Scoreboard(needs_gpu=has_gpu)
    board.table("model", "nodes", "export, s", "its CPU time, s", "with profile, s", "host, GiB")
    for case in cases or [f"{size}-{phase}" for size in SIZES for phase in SETTINGS]:
        size, phase = case.split("-")
        result, peak = measure(size, phase)
        times = (
            f"{result[key]:.1f}" if key in result else "" for key in ("export", "cpu", "whole")
        )
        board.row(f"{size} {phase}", result["nodes"], *times, f"{peak / 2**30:.2f}")
        if has_gpu:
            seconds, nbytes = TARGET_SECONDS[size], TARGET_NBYTES.get(size)
            board.check(f"{case} in at most {seconds} s", result["whole"] <= seconds)
            if nbytes:
                board.check(f"{case} in under {nbytes >> 30} GiB", peak < nbytes)
    if has_gpu:
        board.finish()
    print("\nThere is no GPU, so this is the export alone, and no target was checked.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        measure_here(*sys.argv[2:])
    else:
        main(sys.argv[1:])  # such as 8B-prefill
