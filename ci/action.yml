name: kernelwatch gate
description: >-
  Times the checked-out commit against its base, and fails if it is slower, wrong or broken. The job needs a checkout
  with `fetch-depth: 0`, and a Python on the path that has what the benchmarks import.

inputs:
  base:
    description: The branch or commit to compare with. The gate uses its merge base with HEAD.
    default: origin/${{ github.base_ref }}
  bench:
    description: Only the benchmarks that match this regular expression.
    default: ""
  config:
    description: The path of asv.conf.json. By default it is looked for in the checkout.
    default: ""
  out:
    description: Where the verdict, the samples and the reports go.
    default: ${{ runner.temp }}/kernelwatch-report

runs:
  using: composite
  steps:
    - name: Install kernelwatch
      shell: bash
      run: python -m pip install --quiet "$GITHUB_ACTION_PATH/.."
    - name: Gate
      shell: bash
      run: |
        status=0
        python -m kernelwatch gate --merge-base --out "$OUT" ${BENCH:+--bench "$BENCH"} ${CONFIG:+--config "$CONFIG"} \
          -- "$BASE" HEAD || status=$?
        if [ -f "$OUT/verdict.json" ]; then
          python -m kernelwatch comment "$OUT" --dry-run >> "$GITHUB_STEP_SUMMARY"
        fi
        exit $status
      env:
        BASE: ${{ inputs.base }}
        BENCH: ${{ inputs.bench }}
        CONFIG: ${{ inputs.config }}
        OUT: ${{ inputs.out }}
