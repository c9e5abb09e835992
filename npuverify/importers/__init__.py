"""Case files from the suites of other tools: ATK, TTK and cann-bench. Nothing else in npuverify knows these."""
