"""How long a large language model takes from its configuration to a profile, and in what memory.

Each case is `ape profile llm --only local-gpu` in a new process. Its own imports are not timed, but
its worker's are. A tiny model goes first, with no target. That leaves in the cache what is measured
once for a host, such as its links, and no time that a large model's nodes can use. Memory is the
largest sum over the process and its workers, with shared pages counted once.

With no GPU, only the export is measured, and no target is checked.
"""

import contextlib
import json
import os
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
SIZES = {"tiny": (1, 256, 512, 8), "8B": (32, 4096, 14336, 32), "70B": (80, 8192, 28672, 64)}
TARGET_SECONDS = {"8B": 15, "70B": 30}
TARGET_NBYTES = {"8B": 4 << 30}
SETTINGS = {"prefill": {"batch": 1, "tokens": 2048}, "decode": {"batch": 8, "tokens": 4096}}


def measure_here(config, phase):
    """The child's part. It prints its time."""
    import torch._dynamo  # export imports these two on first use
    import torch.export._trace  # noqa: F401
    import transformers.models.llama.modeling_llama  # noqa: F401

    import ape
    import ape.frontends.torch.huggingface.generation
    import ape.frontends.torch.importing
    import ape.timings.profiling
    from ape.cli.main import app

    settings = {"config": config, "phase": phase, **SETTINGS[phase]}
    start = time.perf_counter()
    if apecore.device_count():
        given = [f"--set={name}={value}" for name, value in settings.items()]
        if status := app(["profile", "llm", "--only=local-gpu", *given], standalone_mode=False):
            sys.exit(status)
    else:
        ape.load_graph("llm", **settings)
    print(time.perf_counter() - start)


def tree_nbytes(process):
    total = 0
    with contextlib.suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += each.memory_full_info().pss
    return total


def measure(size, phase, cache):
    with tempfile.TemporaryDirectory() as folder:
        fields = LLAMA | dict(zip(FIELDS, SIZES[size], strict=True))
        Path(folder, "config.json").write_text(json.dumps(fields))
        environment = os.environ | {"APE_CACHE_DIR": cache}
        command, peak = [sys.executable, __file__, "--child", folder, phase], 0
        printed = Path(folder, "printed")
        with (
            printed.open("w") as file,
            psutil.Popen(command, env=environment, stdout=file) as child,
        ):
            while child.poll() is None:
                peak = max(peak, tree_nbytes(child))
                time.sleep(0.25)
            if child.returncode:
                sys.exit(f"{size} {phase} failed")
            return float(printed.read_text().splitlines()[-1]), peak


def main(cases, cache):
    has_gpu = bool(apecore.device_count())
    board = Scoreboard(needs_gpu=has_gpu)
    board.table("model", "seconds", "host memory, GiB")
    cases = cases or [f"{size}-{phase}" for size in TARGET_SECONDS for phase in SETTINGS]
    for case in ["tiny-prefill"] * has_gpu + cases:
        size, phase = case.split("-")
        seconds, peak = measure(size, phase, cache)
        board.row(f"{size} {phase}", f"{seconds:.1f}", f"{peak / 2**30:.2f}")
        if has_gpu and (most := TARGET_SECONDS.get(size)):
            board.check(f"{case} in at most {most} s", seconds <= most)
        if has_gpu and (most := TARGET_NBYTES.get(size)):
            board.check(f"{case} in under {most >> 30} GiB", peak < most)
    if has_gpu:
        board.finish()
    print("\nThere is no GPU, so this is the export alone, and no target was checked.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        measure_here(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(sys.argv[1:], scratch)  # cases such as 8B-prefill
