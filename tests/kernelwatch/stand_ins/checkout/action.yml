name: checkout
description: Fetches what the real one would and no more, and leaves no credentials behind.
inputs:
  ref: { default: "${{ github.sha }}" }
  fetch-depth: { default: "1" }
  persist-credentials: { default: "true" }
  submodules: { default: "false" }
  lfs: { default: "false" }
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        login=$(printf 'x-access-token:%s' "$TOKEN" | base64 --wrap=0)
        git() { command git -c "http.$GITHUB_SERVER_URL/.extraheader=Authorization: Basic $login" "$@"; }
        git init --quiet
        git remote add origin "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
        if [ "$DEPTH" = 0 ]; then
          git fetch --quiet origin "$REF" '+refs/heads/*:refs/remotes/origin/*'
        else
          git fetch --quiet --depth "$DEPTH" origin "$REF"
        fi
        GIT_LFS_SKIP_SMUDGE=1 git checkout --quiet --detach FETCH_HEAD
        if [ "$SUBMODULES" = recursive ]; then
          git submodule --quiet update --init --recursive
        fi
        if [ "$LFS" = true ]; then
          git lfs install --local >/dev/null
          git lfs pull
        fi
      env:
        LFS: ${{ inputs.lfs }}
        REF: ${{ inputs.ref }}
        DEPTH: ${{ inputs.fetch-depth }}
        SUBMODULES: ${{ inputs.submodules }}
        TOKEN: ${{ github.token }}
