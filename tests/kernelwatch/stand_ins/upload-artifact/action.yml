name: upload-artifact
description: Copies a folder to the run's store. Like the real one, it replaces nothing if there is no file to upload.
inputs:
  name: {}
  path: {}
  overwrite: { default: "false" }
  if-no-files-found: {}
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        if [ -n "$(find "$FROM" -type f -not -name '.*' 2>/dev/null)" ]; then
          [ "$OVERWRITE" != true ] || rm -rf "$TO"
          mkdir -p "$(dirname "$TO")"
          mkdir "$TO"
          cp -r "$FROM"/* "$TO"
        fi
      env:
        FROM: ${{ inputs.path }}
        TO: ${{ env.ARTIFACTS }}/${{ github.run_id }}/${{ inputs.name }}
        OVERWRITE: ${{ inputs.overwrite }}
