# Posts what the gate and the diff found. It has write access, so it runs only the default branch's code.
# Written by `kernelwatch init`, in version 2 of the workflows. Keep this line: upgrades go by it.
name: kernelwatch report

on: # zizmor: ignore[dangerous-triggers] The run's files are read as data, outside the checkout, and never executed.
  workflow_run:
    workflows: [kernelwatch gate, kernelwatch diff]
    types: [completed]

permissions: {}

# A group for each run. In a shared one, a report that waits is cancelled by the next, even by one with nothing to say.
concurrency:
  group: kernelwatch-report-${{ github.event.workflow_run.id }}

jobs:
  report:
    name: Comment and set the status
    if: >-
      contains(fromJSON('["pull_request", "merge_group"]'), github.event.workflow_run.event) &&
      !contains(fromJSON('["skipped", "action_required"]'), github.event.workflow_run.conclusion) &&
      (github.event.workflow_run.conclusion != 'cancelled' || github.event.workflow_run.name != 'kernelwatch diff')
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      actions: read # To download the run's files.
      pull-requests: write # To comment.
      statuses: write # To pass or fail the commit.
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: ./.github/actions/kernelwatch
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        # A run that uploaded nothing is reported too, as an error.
        continue-on-error: true
        with:
          name: kernelwatch-report
          path: ${{ runner.temp }}/report
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - id: report
        run: >-
          kernelwatch ci report "$RUNNER_TEMP/report" --head "$HEAD" --run-url "$RUN_URL" ${DIFF:+--diff}
          --attempt "$ATTEMPT" --queue "$QUEUE" ${CANCELLED:+--cancelled}
        env:
          GITHUB_TOKEN: ${{ github.token }}
          HEAD: ${{ github.event.workflow_run.head_sha }}
          RUN_URL: ${{ github.event.workflow_run.html_url }}
          DIFF: ${{ github.event.workflow_run.name == 'kernelwatch diff' && 'yes' || '' }}
          ATTEMPT: ${{ github.event.workflow_run.run_attempt }}
          QUEUE: ${{ github.event.workflow_run.event == 'merge_group' && github.event.workflow_run.head_branch || '' }}
          CANCELLED: ${{ github.event.workflow_run.conclusion == 'cancelled' && 'yes' || '' }}
      - name: Say that kernelwatch could not be set up
        if: >-
          failure() && steps.report.outcome == 'skipped' &&
          github.event.workflow_run.conclusion != 'cancelled' && github.event.workflow_run.name != 'kernelwatch diff'
        run: >-
          curl --silent --show-error --fail --retry 5 --output /dev/null --oauth2-bearer "$GITHUB_TOKEN"
          --header "Content-Type: application/json" "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/statuses/$HEAD"
          --data '{"context": "kernelwatch", "state": "error", "description": "The workflow kernelwatch report failed; re-run it"}'
        env:
          GITHUB_TOKEN: ${{ github.token }}
          HEAD: ${{ github.event.workflow_run.head_sha }}
