# Times a pull request against its merge base. It runs the pull request's code, so no job here has write access.
# Written by `kernelwatch init`, in version 2 of the workflows. Keep this line: upgrades go by it.
name: kernelwatch gate

on:
  pull_request:
    # An edit counts only if it changes the target branch, and a label only if it asks for a run.
    types: [opened, reopened, synchronize, edited, labeled]
  merge_group:

permissions: {}

concurrency:
  group: >-
    kernelwatch-gate-${{ github.event.pull_request.number || github.sha }}-${{
    (github.event.action != 'edited' || github.event.changes.base) &&
    (github.event.action != 'labeled' || contains(fromJSON('["kernelwatch-run", "kernelwatch-full"]'), github.event.label.name)) &&
    'run' || 'ignored' }}
  cancel-in-progress: true

jobs:
  plan:
    name: Decide what to time
    if: >-
      (github.event.action != 'edited' || github.event.changes.base) &&
      (github.event.action != 'labeled' || contains(fromJSON('["kernelwatch-run", "kernelwatch-full"]'), github.event.label.name))
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      actions: read # To see whether the environment gpu-approval has reviewers.
    outputs:
      next: ${{ steps.plan.outputs.next }}
      base: ${{ steps.plan.outputs.base }}
      bench: ${{ steps.plan.outputs.bench }}
      full: ${{ steps.plan.outputs.full }}
      lfs: ${{ steps.plan.outputs.lfs }}
      plan: ${{ steps.plan.outputs.plan }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          # None of a fork's code runs before it is approved.
          ref: >-
            ${{ github.event.pull_request.head.repo.full_name == github.repository && github.event.pull_request.head.sha ||
            github.event.pull_request.base.ref || github.sha }}
          persist-credentials: false
      - uses: ./.github/actions/kernelwatch
      - id: plan
        run: kernelwatch ci plan --out "$RUNNER_TEMP/report"
        env:
          GITHUB_TOKEN: ${{ github.token }}
          KERNELWATCH_ERROR_FILE: ${{ runner.temp }}/report/error.txt
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: ${{ !cancelled() }}
        with:
          name: kernelwatch-report
          path: ${{ runner.temp }}/report
          overwrite: true

  approve:
    name: Wait for a maintainer
    needs: plan
    if: needs.plan.outputs.next == 'review'
    runs-on: ubuntu-latest
    environment: gpu-approval
    permissions: {}
    steps:
      - run: echo A reviewer has approved the run.

  gate:
    name: Time shard ${{ matrix.shard }}
    needs: [plan, approve]
    if: ${{ !cancelled() && (needs.plan.outputs.next == 'time' || needs.approve.result == 'success') }}
    runs-on: [self-hosted, gpu]
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2] # List 1 to N, for N GPU runners.
    steps:
      - run: nvidia-smi --list-gpus
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          ref: ${{ github.event.pull_request.head.sha || github.sha }}
          fetch-depth: 0
          persist-credentials: false
          submodules: recursive
          lfs: ${{ needs.plan.outputs.lfs == 'true' }}
      - uses: ./.github/actions/kernelwatch
        with:
          suite: true
      - name: Gate
        timeout-minutes: 60 # A timeout on the job would cancel the run, and lose its files.
        # The next job judges the shards together. One that does not pass fails too, so that a re-run times it again.
        run: |
          out="$RUNNER_TEMP/shards/$SHARD.$GITHUB_RUN_ATTEMPT"
          KERNELWATCH_ERROR_FILE="$out/error.txt" \
          kernelwatch gate "$BASE" HEAD --shard "$SHARD/$SHARDS" --out "$out" \
            ${BENCH:+--bench "$BENCH"} ${FULL:+--always-time --replicates 16} ||
            kernelwatch ci check-shard "$out"
        env:
          SHARD: ${{ matrix.shard }}
          SHARDS: ${{ strategy.job-total }}
          BASE: ${{ needs.plan.outputs.base }}
          BENCH: ${{ needs.plan.outputs.bench }}
          FULL: ${{ needs.plan.outputs.full }}
          GITHUB_TOKEN: ${{ github.token }} # To fetch base's submodules and LFS files.
      - name: Keep a killed run's logs out of the artifact
        if: failure()
        # kernelwatch masks the secrets in them only as it ends. GitHub masks what is printed here.
        run: |
          for log in "$RUNNER_TEMP"/shards/*/{base,head}.log; do
            if test -f "$log" && ! test -f "${log%/*}/verdict.json" && ! test -f "${log%/*}/error.txt"; then
              tail --verbose --lines 100 "$log" && rm "$log"
            fi
          done
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: ${{ !cancelled() }}
        with:
          name: kernelwatch-shard-${{ matrix.shard }}
          path: ${{ runner.temp }}/shards
          overwrite: true

  verdict:
    name: Judge
    needs: [plan, gate]
    if: ${{ !cancelled() && (needs.gate.result == 'success' || needs.gate.result == 'failure') }}
    runs-on: ubuntu-latest
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          ref: ${{ github.event.pull_request.head.sha || github.sha }}
          persist-credentials: false
      - uses: ./.github/actions/kernelwatch
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          pattern: kernelwatch-shard-*
          merge-multiple: true
          path: ${{ runner.temp }}/shards
      - run: kernelwatch ci judge "$RUNNER_TEMP/shards" --plan "$PLAN" --out "$RUNNER_TEMP/report"
        env:
          PLAN: ${{ needs.plan.outputs.plan }}
          KERNELWATCH_ERROR_FILE: ${{ runner.temp }}/report/error.txt
      - if: ${{ !cancelled() }}
        run: test ! -f "$RUNNER_TEMP/report/verdict.json" || kernelwatch comment "$RUNNER_TEMP/report" --dry-run >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: ${{ !cancelled() }}
        with:
          name: kernelwatch-report
          path: ${{ runner.temp }}/report
          overwrite: true
