name: upload-pages-artifact
description: Copies a site to the store.
inputs:
  name: {}
  path: {}
runs:
  using: composite
  steps:
    - shell: bash
      run: cp -rT "$FROM" "$ARTIFACTS/$NAME"
      env:
        FROM: ${{ inputs.path }}
        NAME: ${{ inputs.name }}
