name: kernelwatch gate
description: >-
  Times the checked-out commit against its base, and fails if it is slower, wrong or broken. The job needs a checkout
  with `fetch-depth: 0`, and a Python on the path that has what the benchmarks import.

inputs:
  base:
    description: >-
      The branch or commit to compare with. The gate uses its merge base with HEAD. By default it is the target of a
      pull request or a merge group; otherwise the default branch; and on that branch, the commit before the push.
    default: ""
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
        if [ -n "$BASE" ]; then
          :
        elif [ -n "$TARGET" ]; then
          BASE="origin/${TARGET#refs/heads/}"
        elif [ -n "$DEFAULT" ] && ! git merge-base --is-ancestor HEAD "origin/$DEFAULT"; then
          BASE="origin/$DEFAULT"
        elif git cat-file -e "$BEFORE^{commit}" 2>/dev/null; then
          BASE="$BEFORE"
        else
          BASE="HEAD^"
        fi
        status=0
        python -m kernelwatch gate --merge-base --out "$OUT" ${BENCH:+--bench "$BENCH"} ${CONFIG:+--config "$CONFIG"} \
          -- "$BASE" HEAD || status=$?
        if [ -f "$OUT/verdict.json" ]; then
          python -m kernelwatch comment "$OUT" --dry-run >> "$GITHUB_STEP_SUMMARY"
        fi
        exit $status
      env:
        BASE: ${{ inputs.base }}
        TARGET: ${{ github.base_ref || github.event.merge_group.base_ref }}
        DEFAULT: ${{ github.event.repository.default_branch }}
        BEFORE: ${{ github.event.before }}
        BENCH: ${{ inputs.bench }}
        CONFIG: ${{ inputs.config }}
        OUT: ${{ inputs.out }}
