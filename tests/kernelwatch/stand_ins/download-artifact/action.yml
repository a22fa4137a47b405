name: download-artifact
description: Copies from a run's store. A name must be there, and a pattern need not match.
inputs:
  name: { default: "" }
  pattern: { default: "" }
  path: {}
  merge-multiple: {}
  run-id: { default: "${{ github.run_id }}" }
  github-token: {}
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        [ -z "$NAME" ] || exec cp -rT "$FROM/$NAME" "$TO"
        for artifact in "$FROM"/$PATTERN; do
          [ ! -d "$artifact" ] || cp -rT "$artifact" "$TO"
        done
      env:
        FROM: ${{ env.ARTIFACTS }}/${{ inputs.run-id }}
        NAME: ${{ inputs.name }}
        PATTERN: ${{ inputs.pattern }}
        TO: ${{ inputs.path }}
