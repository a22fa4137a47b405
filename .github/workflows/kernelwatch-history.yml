# Measures every commit since the one that added this file, publishes the dashboard, and reports confirmed regressions.
# Written by `kernelwatch init`, in version 2 of the workflows. Keep this line: upgrades go by it.
name: kernelwatch history

on:
  push:
    branches: ["main"]
  workflow_dispatch: # By hand, or by kernelwatch-daily.yml.

permissions: {}

# GitHub keeps only the newest waiting run. Nothing is lost, as a run measures every commit that has no result.
concurrency:
  group: kernelwatch-history

jobs:
  backlog:
    name: Find what to measure
    if: github.event_name == 'push' || github.ref_name == 'main'
    runs-on: ubuntu-latest
    permissions:
      contents: read
    outputs:
      busy: ${{ steps.backlog.outputs.busy }}
      shards: ${{ steps.backlog.outputs.shards }}
      lfs: ${{ steps.backlog.outputs.lfs }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/kernelwatch
      - run: kernelwatch ci fetch
        env:
          GITHUB_TOKEN: ${{ github.token }}
      # Give the number of GPU runners. A --since must be given both here and to `ci measure`.
      - id: backlog
        run: kernelwatch ci backlog --shards 2

  measure:
    name: Measure shard ${{ matrix.shard }}
    needs: backlog
    if: needs.backlog.outputs.busy
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.backlog.result == 'success' && needs.backlog.outputs.busy || '[1]') }}
    runs-on: [self-hosted, gpu]
    permissions:
      contents: read # Pull requests run on this machine too, so it never holds a token that can write.
    env:
      KERNELWATCH_PEERS: "eager,inductor"
    steps:
      - run: nvidia-smi --list-gpus
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false
          submodules: recursive
          lfs: ${{ needs.backlog.outputs.lfs == 'true' }}
      - uses: ./.github/actions/kernelwatch
        with:
          suite: true
      - run: kernelwatch ci fetch
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - run: kernelwatch ci measure --shard "$SHARD/$SHARDS" --out "$RUNNER_TEMP/new/$SHARD"
        env:
          SHARD: ${{ matrix.shard }}
          SHARDS: ${{ needs.backlog.outputs.shards }}
          GITHUB_TOKEN: ${{ github.token }} # To fetch older commits' submodules and LFS files.
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: always()
        with:
          name: kernelwatch-results-${{ matrix.shard }}
          path: ${{ runner.temp }}/new
          if-no-files-found: ignore
          overwrite: true

  publish:
    name: Store the results
    needs: [backlog, measure]
    if: always() && needs.backlog.result == 'success'
    runs-on: ubuntu-latest
    permissions:
      contents: write # To push the results branch.
    outputs:
      suspect: ${{ steps.suspect.outputs.found }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/kernelwatch
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          pattern: kernelwatch-results-*
          merge-multiple: true
          path: ${{ runner.temp }}/new
      - run: shopt -s nullglob && for shard in "$RUNNER_TEMP"/new/*/; do kernelwatch ci publish "$shard"; done
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - run: kernelwatch ci fetch
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - id: suspect
        run: kernelwatch ci suspect

  confirm:
    name: Confirm slowdowns
    needs: [backlog, publish]
    if: ${{ !cancelled() && needs.publish.outputs.suspect == 'true' }}
    runs-on: [self-hosted, gpu]
    permissions:
      contents: read # Pull requests run on this machine too, so it never holds a token that can write.
    env:
      KERNELWATCH_PEERS: "eager,inductor"
    steps:
      - run: nvidia-smi --list-gpus
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false
          submodules: recursive
          lfs: ${{ needs.backlog.outputs.lfs == 'true' }}
      - uses: ./.github/actions/kernelwatch
        with:
          suite: true
      - run: kernelwatch ci fetch
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - run: kernelwatch ci confirm --out "$RUNNER_TEMP/new"
        env:
          GITHUB_TOKEN: ${{ github.token }} # To fetch older commits' submodules and LFS files.
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: always()
        with:
          name: kernelwatch-confirmations
          path: ${{ runner.temp }}/new
          if-no-files-found: ignore
          overwrite: true

  confirmed:
    name: Store the verdicts
    needs: confirm
    if: always() && needs.confirm.result != 'skipped'
    runs-on: ubuntu-latest
    permissions:
      contents: write # To push the results branch.
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/kernelwatch
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          pattern: kernelwatch-confirmations
          merge-multiple: true
          path: ${{ runner.temp }}/new
      - run: mkdir -p "$RUNNER_TEMP/new" && kernelwatch ci publish "$RUNNER_TEMP/new"
        env:
          GITHUB_TOKEN: ${{ github.token }}

  report:
    name: Report regressions
    needs: [publish, confirmed]
    if: ${{ !cancelled() && needs.publish.result == 'success' }}
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write # To comment.
      statuses: write # To mark a regression as reported.
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/kernelwatch
      - run: kernelwatch ci fetch
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - run: kernelwatch ci announce --run-url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
        env:
          GITHUB_TOKEN: ${{ github.token }}

  pages:
    name: Publish the dashboard
    needs: [publish, confirmed]
    if: ${{ !cancelled() && needs.publish.result == 'success' }}
    runs-on: ubuntu-latest
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    permissions:
      contents: read
      pages: write # To deploy.
      id-token: write # To prove where the site came from.
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/kernelwatch
      - run: kernelwatch ci fetch
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - run: kernelwatch dashboard --out "$RUNNER_TEMP/site"
      - uses: actions/upload-pages-artifact@7b1f4a764d45c48632c6b24a0339c27f5614fb0b # v4.0.0
        with:
          name: site-${{ github.run_attempt }} # Pages refuses a name that a run has twice.
          path: ${{ runner.temp }}/site
      - id: deploy
        uses: actions/deploy-pages@cd2ce8fcbc39b97be8ca5fce6e763baed58fa128 # v5.0.0
        with:
          artifact_name: site-${{ github.run_attempt }}
