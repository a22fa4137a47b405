# Shows what a fork's pull request does to the generated code, while its run on a GPU waits for approval.
# Written by `kernelwatch init`, in version 2 of the workflows. Keep this line: upgrades go by it.
name: kernelwatch diff

on:
  pull_request:
    # An edit counts only if it changes the target branch.
    types: [opened, reopened, synchronize, edited]

permissions: {}

concurrency:
  group: >-
    kernelwatch-diff-${{ github.event.pull_request.number }}-${{
    (github.event.action != 'edited' || github.event.changes.base) && 'run' || 'ignored' }}
  cancel-in-progress: true

jobs:
  diff:
    name: Compare the generated code
    if: >-
      (github.event.action != 'edited' || github.event.changes.base) &&
      github.event.pull_request.head.repo.full_name != github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      actions: read # For the plan, which looks at the environment gpu-approval.
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          persist-credentials: false
          submodules: recursive
          lfs: true
      - uses: ./.github/actions/kernelwatch
        with:
          suite: true
      - id: plan
        run: kernelwatch ci plan --out "$RUNNER_TEMP/report"
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - name: Diff
        if: steps.plan.outputs.next != 'skip'
        # Exit status 2 may only mean that no benchmark can show its code without a GPU.
        run: kernelwatch diff "origin/$GITHUB_BASE_REF" HEAD --merge-base --out "$RUNNER_TEMP/report" || test $? = 2
        env:
          GITHUB_TOKEN: ${{ github.token }} # To fetch base's submodules and LFS files.
      - name: Keep a killed run's logs out of the artifact
        if: failure()
        # kernelwatch masks the secrets in them only as it ends. GitHub masks what is printed here.
        run: |
          for log in "$RUNNER_TEMP"/report/{base,head}.log; do
            if test -f "$log" && ! test -f "${log%/*}/diff.json" && ! test -f "${log%/*}/error.txt"; then
              tail --verbose --lines 100 "$log" && rm "$log"
            fi
          done
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: ${{ !cancelled() }}
        with:
          name: kernelwatch-report
          path: ${{ runner.temp }}/report
          overwrite: true
