"""Processor seconds of `audit` beside the Vendi score on n-grams: `python benchmarks/vendi.py DATA_FOLDER ROWS ...`.

Both read the first rows of COGS. It needs `pip install vendi-score`.
"""

import itertools
import sys
import time
from pathlib import Path

import public_data
from scipy.sparse import csr_matrix
from vendi_score.text_utils import ngram_vendi_score

from hf_diversity import audit

if __name__ == "__main__":
    csr_matrix.A = property(csr_matrix.toarray)  # vendi-score 0.0.3 needs it, and SciPy has dropped it
    for count in map(int, sys.argv[2:]):
        examples = [example for example, _ in itertools.islice(public_data.cogs(Path(sys.argv[1])), count)]
        start = time.process_time()
        audit([{"prompt": each.prompt, "completion": each.completion} for each in examples])
        middle = time.process_time()
        ngram_vendi_score([f"{each.prompt} {each.completion}" for each in examples], tokenizer=str.split)
        print(f"{count:,} rows: audit {middle - start:.1f} s, Vendi {time.process_time() - middle:.1f} s")
