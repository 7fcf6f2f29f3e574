# All that runs a package's code: shards, the build, and the GPU test. No secret reaches this file, and no cache is
# shared: a job reads only the artifacts that carry its own id.
name: Build

on:
  workflow_call:
    inputs:
      job:
        description: One job as JSON, from `wheelyard ci plan`
        required: true
        type: string
      needs_sha256:
        description: The digest of what `wheelyard ci fetch` got for this job, if anything
        type: string
      keep_going:
        description: A failure is passed on to be published, and fails the run only at its end
        type: boolean

permissions:
  contents: read

env:
  JOB: ${{ fromJSON(inputs.job).id }}
  SESSION: ${{ fromJSON(inputs.job).session }}
  NEEDS_SHA256: ${{ inputs.needs_sha256 }}

jobs:
  shard:
    if: fromJSON(inputs.job).shard_count > 1
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(inputs.job).shards }}
    runs-on: ${{ fromJSON(inputs.job).runner }}
    steps:
      - name: Free disk
        if: runner.environment == 'github-hosted' && !env.ACT
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          name: plan
      - if: inputs.needs_sha256
        uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          name: needs-${{ env.JOB }}
          path: built/needs
      - if: inputs.needs_sha256
        name: Verify what was fetched
        run: scripts/nox -s ci -- verify built/needs "$NEEDS_SHA256"
      - name: Compile
        continue-on-error: ${{ inputs.keep_going }}
        timeout-minutes: 330 # leaves time to hand on what is done
        run: scripts/nox -s "$SESSION" -- --plan plan.json --job "$JOB" --shard "$SHARD"
        env:
          SHARD: ${{ matrix.shard }}/${{ fromJSON(inputs.job).shard_count }}
          WHEELYARD_COMPILER_CACHE: objects
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        with:
          name: objects-${{ env.JOB }}-${{ matrix.shard }}
          path: objects
          compression-level: 0
          retention-days: 2
          overwrite: true

  build:
    needs: shard
    if: ${{ !cancelled() }} # a lost shard costs only time
    runs-on: ${{ fromJSON(inputs.job).runner }}
    steps:
      - name: Free disk
        if: runner.environment == 'github-hosted' && !env.ACT
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          name: plan
      - if: inputs.needs_sha256
        uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          name: needs-${{ env.JOB }}
          path: built/needs
      - if: inputs.needs_sha256
        name: Verify what was fetched
        run: scripts/nox -s ci -- verify built/needs "$NEEDS_SHA256"
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          pattern: objects-${{ env.JOB }}-*
          path: shards
      - name: Build
        continue-on-error: ${{ inputs.keep_going }}
        timeout-minutes: 330
        run: |
          printf 'To repeat this on your own machine:\n  %s\n' "$BY_HAND"
          mkdir -p shards
          scripts/nox -s "$SESSION" -- --plan plan.json --job "$JOB" --merge-cache shards --out built
        env:
          BY_HAND: ${{ fromJSON(inputs.job).by_hand }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        with:
          name: built-${{ env.JOB }}-wheels
          path: built
          compression-level: 0
          retention-days: 14
          overwrite: true

  gpu-test:
    needs: build
    if: ${{ !cancelled() && fromJSON(inputs.job).gpu_test }}
    runs-on: ${{ fromJSON(inputs.job).gpu_runner }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          name: built-${{ env.JOB }}-wheels
          path: built
      - name: Test
        continue-on-error: ${{ inputs.keep_going }}
        run: scripts/nox -s gpu-test -- built
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        with:
          name: built-${{ env.JOB }}-tests
          path: built/*.gpu-test.json
          retention-days: 14
          overwrite: true
