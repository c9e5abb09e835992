"""Case files from the suites of other tools: ATK, TTK, cann-bench and KernelBench."""
