"""Recurrent layers on a GPU: the time in ape's profile, beside the module's own.

    python benchmarks/recurrent.py

cuDNN repacks weights that aren't in one block in every call, which can double a short call's time.
"""

from functools import partial

import torch
from scoreboard import Scoreboard
from torch import nn

import ape
import apecore
from ape.units import format_seconds

WITHIN, WIDTH = 0.15, 1024
MODELS = {
    "LSTM": partial(nn.LSTM, WIDTH, WIDTH, 2),
    "GRU": partial(nn.GRU, WIDTH, WIDTH, 2),
    "RNN": partial(nn.RNN, WIDTH, WIDTH, 2),
    "bidirectional LSTM": partial(nn.LSTM, WIDTH, WIDTH, 2, bidirectional=True),
    "LSTM with projections": partial(nn.LSTM, WIDTH, WIDTH, 2, proj_size=WIDTH // 2),
    "LSTM without bias": partial(nn.LSTM, WIDTH, WIDTH, 2, bias=False),
}


def main():
    board = Scoreboard()
    board.table("layer", "ape's nodes", "the module", "ratio")
    for name, build in MODELS.items():
        model, x = build().eval().requires_grad_(False), torch.randn(2, 1, WIDTH)
        profile = ape.profile(ape.from_torch(model, (x,)))
        ours = sum(profile.compute_time(node, "local-gpu") for node in profile.nodes)
        theirs = apecore.measure(partial(model.cuda(), x.cuda())).seconds
        board.row(name, format_seconds(ours), format_seconds(theirs), f"{ours / theirs:.2f}")
        board.check(f"{name}: within {WITHIN:.0%} of the module", abs(ours / theirs - 1) <= WITHIN)
    board.finish()


if __name__ == "__main__":
    main()
