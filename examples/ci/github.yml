# Copy to .github/workflows/kernels.yml. It expects cases in cases/, and a Makefile that builds ./harness.
# Record the baseline once on the device, and commit it:
#   npuverify gate cases --run './harness {golden} {out}' --baseline baseline.json --update-baseline
name: kernels
on:
  push:
    branches: [main]
  pull_request:

env:
  # npuverify is not on PyPI. Give a git URL with a commit, or a path such as ./third_party/npuverify.
  NPUVERIFY_SOURCE: git+https://git.example.com/your-team/npuverify.git@COMMIT

jobs:
  emulator: # checks cases and tilings, and tests no device
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "$NPUVERIFY_SOURCE"
      - run: npuverify gate cases --shard ${{ matrix.shard }}/2 -j 2 --no-cache --markdown "$GITHUB_STEP_SUMMARY"

  device:
    if: github.event_name == 'push' # keeps code from forks off your machine
    runs-on: [self-hosted, ascend]
    steps:
      - uses: actions/checkout@v4
      - run: python3 -m venv .venv && .venv/bin/pip install "$NPUVERIFY_SOURCE" && echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
      - run: make harness
      - run: >-
          npuverify gate cases --run './harness {golden} {out}' --timeout 300 --repeat 3 -j 4
          --baseline baseline.json --cache "$HOME/.cache/npuverify"
          --junit reports/junit.xml --html reports/report.html --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: npuverify
          include-hidden-files: true
          path: |
            reports/
            .npuverify/gate/*/*.log
