"""Cleaning a table's columns: fill gaps, recode, find a last match, list values and summarise."""

import numpy as np
import pytensor.tensor as pt

ROWS, CODES = 200_000, 500
rng = np.random.default_rng(0)

amounts, codes, table = inputs = [pt.dvector("amounts"), pt.lvector("codes"), pt.lvector("table")]

missing = pt.isnan(amounts)
filled = pt.where(missing, amounts[~missing].mean(), amounts)
recoded = table[codes]
last_match = pt.where(pt.eq(recoded, table[0]), pt.arange(recoded.shape[0]), -1).max()
outputs = [filled, recoded, last_match, pt.unique(recoded), filled.mean(), filled.var()]

input_values = {
    amounts: np.where(rng.random(ROWS) < 0.05, np.nan, rng.lognormal(size=ROWS)),
    codes: rng.integers(CODES, size=ROWS),
    table: rng.integers(1000, 1100, CODES),
}
