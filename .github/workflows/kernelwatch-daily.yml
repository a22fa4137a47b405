# Starts the history on a schedule.
# GitHub turns off a workflow with a schedule after 60 idle days, so the history itself must have none.
# Written by `kernelwatch init`, in version 2 of the workflows. Keep this line: upgrades go by it.
name: kernelwatch daily

on:
  schedule:
    - cron: "17 3 * * *" # Takes up what an earlier run had no time for.

permissions: {}

concurrency:
  group: kernelwatch-daily

jobs:
  start:
    name: Start the history
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      actions: write # To start a workflow.
    steps:
      - run: gh workflow run kernelwatch-history.yml --repo "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --ref "$BRANCH"
        env:
          BRANCH: "main"
          GH_TOKEN: ${{ github.token }}
          GH_ENTERPRISE_TOKEN: ${{ github.token }}
