# Copy to .gitlab-ci.yml. It expects cases in cases/, and a Makefile that builds ./harness.
# Record the baseline once on the device, and commit it:
#   npuverify gate cases --run './harness {golden} {out}' --baseline baseline.json --update-baseline
variables:
  # npuverify is not on PyPI. Give a git URL with a commit, or a path such as ./third_party/npuverify.
  NPUVERIFY_SOURCE: git+https://git.example.com/your-team/npuverify.git@COMMIT

default:
  before_script:
    - python3 -m venv .venv && . .venv/bin/activate && pip install "$NPUVERIFY_SOURCE"
  artifacts:
    when: always
    paths: [reports/, .npuverify/gate/*/*.log]
    reports:
      junit: reports/junit.xml

emulator: # checks cases and tilings, and tests no device
  image: python:3.11
  parallel: 2
  script:
    - npuverify gate cases --shard $CI_NODE_INDEX/$CI_NODE_TOTAL -j 2 --no-cache --junit reports/junit.xml

device:
  tags: [ascend]
  resource_group: npu # one pipeline on the device at a time
  cache:
    key: npuverify
    paths: [.npuverify/cache/]
    when: always
  script:
    - make harness
    - >-
      npuverify gate cases --run './harness {golden} {out}' --timeout 300 --repeat 3 -j 4
      --baseline baseline.json --junit reports/junit.xml --html reports/report.html
