"""What a verify_result.py does today. Usage: baseline_compare.py ACTUAL EXPECTED, both raw float32."""

import sys

import numpy as np

actual, expected = (np.fromfile(name, np.float32) for name in sys.argv[1:])
wrong = np.flatnonzero(~np.isclose(actual, expected, rtol=1e-4, atol=1e-4, equal_nan=True))
print(f"{len(wrong)} of {len(expected)} differ", wrong[:100])
sys.exit(len(wrong) > 0)
