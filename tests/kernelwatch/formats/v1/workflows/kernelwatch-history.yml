# Measures every commit since the one that added this file, publishes the dashboard, and reports confirmed regressions.
name: kernelwatch history

on:
  push:
    branches: ["main"]
  schedule:
    - cron: "17 3 * * *" # Takes up what an earlier run had no time for.

permissions: {}

# GitHub keeps only the newest waiting run. That one measures what the others would have.
concurrency:
  group: kernelwatch-history

jobs:
  measure:
    name: Measure
    runs-on: [self-hosted, gpu]
    permissions:
      contents: read # Pull requests run on this machine too, so it never holds a token that can write.
    steps:
      - run: nvidia-smi --list-gpus
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/kernelwatch
        with:
          suite: true
      - run: kernelwatch ci fetch
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - run: kernelwatch ci measure --out "$RUNNER_TEMP/new"
      - run: kernelwatch ci confirm --out "$RUNNER_TEMP/new"
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: always()
        with:
          name: kernelwatch-results
          path: ${{ runner.temp }}/new
          if-no-files-found: ignore
          overwrite: true

  publish:
    name: Store the results
    needs: measure
    if: always()
    runs-on: ubuntu-latest
    permissions:
      contents: write # To push the branch of results.
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/kernelwatch
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          pattern: kernelwatch-results
          merge-multiple: true
          path: ${{ runner.temp }}/new
      - run: mkdir -p "$RUNNER_TEMP/new" && kernelwatch ci publish "$RUNNER_TEMP/new"
        env:
          GITHUB_TOKEN: ${{ github.token }}

  report:
    name: Report regressions
    needs: publish
    if: ${{ !cancelled() && needs.publish.result == 'success' }}
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write # To comment.
      statuses: write # To mark a regression as told.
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
    needs: publish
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
