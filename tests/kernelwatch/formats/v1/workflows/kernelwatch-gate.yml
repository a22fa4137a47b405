# Times a pull request against the commit that it left. It runs the pull request's code, so nothing here may write.
name: kernelwatch gate

on:
  pull_request:
    # An edit counts only if it changes the target branch.
    types: [opened, reopened, synchronize, edited]

permissions: {}

concurrency:
  group: >-
    kernelwatch-gate-${{ github.event.pull_request.number }}-${{
    (github.event.action != 'edited' || github.event.changes.base) && 'run' || 'ignored' }}
  cancel-in-progress: true

jobs:
  approve:
    name: Wait for a maintainer
    if: >-
      (github.event.action != 'edited' || github.event.changes.base) &&
      github.event.pull_request.head.repo.full_name != github.repository
    runs-on: ubuntu-latest
    environment: gpu-approval
    permissions:
      contents: read
      actions: read # To see that the environment has reviewers.
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          persist-credentials: false
      - uses: ./.github/actions/kernelwatch
      - run: kernelwatch ci approved gpu-approval
        env:
          GITHUB_TOKEN: ${{ github.token }}

  gate:
    name: Time shard ${{ matrix.shard }}
    needs: approve
    if: >-
      !cancelled() && (github.event.action != 'edited' || github.event.changes.base) &&
      (github.event.pull_request.head.repo.full_name == github.repository || needs.approve.result == 'success')
    runs-on: [self-hosted, gpu]
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: [1] # Count up to the number of GPU runners.
    steps:
      - run: nvidia-smi --list-gpus
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/kernelwatch
        with:
          suite: true
      - name: Gate
        timeout-minutes: 60 # On the job, it would count as a cancellation, and go unreported.
        # Only all the shards together give the verdict.
        run: |
          kernelwatch gate "origin/$GITHUB_BASE_REF" HEAD --merge-base --shard "$SHARD/$SHARDS" --out "$RUNNER_TEMP/shards/$SHARD" ||
            test -f "$RUNNER_TEMP/shards/$SHARD/samples.parquet"
        env:
          SHARD: ${{ matrix.shard }}
          SHARDS: ${{ strategy.job-total }}
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: ${{ !cancelled() }}
        with:
          name: kernelwatch-shard-${{ matrix.shard }}
          path: ${{ runner.temp }}/shards
          overwrite: true

  verdict:
    name: Judge
    needs: gate
    if: ${{ !cancelled() && needs.gate.result == 'success' }}
    runs-on: ubuntu-latest
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          persist-credentials: false
      - uses: ./.github/actions/kernelwatch
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          pattern: kernelwatch-shard-*
          merge-multiple: true
          path: ${{ runner.temp }}/shards
      - run: kernelwatch judge "$RUNNER_TEMP"/shards/* --out "$RUNNER_TEMP/report"
      - if: ${{ !cancelled() }}
        run: kernelwatch comment "$RUNNER_TEMP/report" --dry-run >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: ${{ !cancelled() }}
        with:
          name: kernelwatch-report
          path: ${{ runner.temp }}/report
          overwrite: true
