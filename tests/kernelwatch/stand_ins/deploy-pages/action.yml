name: deploy-pages
description: Moves an uploaded site to the store's folder `pages`.
inputs:
  artifact_name: {}
runs:
  using: composite
  steps:
    - shell: bash
      run: rm -rf "$ARTIFACTS/pages" && mv "$ARTIFACTS/$NAME" "$ARTIFACTS/pages"
      env:
        NAME: ${{ inputs.artifact_name }}
