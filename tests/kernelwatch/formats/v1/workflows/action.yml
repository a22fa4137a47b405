name: Set up kernelwatch
description: Puts kernelwatch on the path, in an environment that lasts for one job.

inputs:
  suite:
    description: Whether to install what the benchmarks need too.
    default: "false"

runs:
  using: composite
  steps:
    - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
      with:
        python-version: "3.12"
    - shell: bash
      run: | # zizmor: ignore[github-env] The path is the runner's own.
        python -m venv "$RUNNER_TEMP/kernelwatch"
        echo "$RUNNER_TEMP/kernelwatch/bin" >> "$GITHUB_PATH"
    - shell: bash
      run: |
        pip install 'kernelwatch @ git+https://forge.invalid/kernelwatch.git@d4a27c6'
    # What the suite and the code under test import. Pin it, or each upgrade shows in the history.
    - if: inputs.suite == 'true'
      shell: bash
      run: |
        pip install torch==2.13.0
