# One job or shard, published as soon as it is done. `fetch` and `publish` hold credentials, and run no package code.
name: Job

on:
  workflow_call:
    inputs:
      job:
        description: One job as JSON, from `wheelyard ci plan`
        required: true
        type: string
    secrets:
      AWS_ACCESS_KEY_ID:
        required: false
      AWS_SECRET_ACCESS_KEY:
        required: false
      AWS_READ_ACCESS_KEY_ID:
        required: false
      AWS_READ_SECRET_ACCESS_KEY:
        required: false

permissions: {}

env:
  JOB: ${{ fromJSON(inputs.job).id }}
  NAME: ${{ fromJSON(inputs.job).name }}
  WHEELYARD_STORE: ${{ vars.WHEELYARD_STORE }}
  # In place of a matrix's folder, which would go with its runner.
  WHEELYARD_DEFAULT_STORE: ${{ !github.event.repository.private && format('github://{0}', github.repository) || '' }}
  WHEELYARD_URL: ${{ vars.WHEELYARD_URL }}
  AWS_ENDPOINT_URL: ${{ vars.AWS_ENDPOINT_URL }}
  AWS_DEFAULT_REGION: ${{ vars.AWS_REGION || 'us-east-1' }}
  AWS_EC2_METADATA_DISABLED: "true"

jobs:
  # A builder has no credential, so it cannot read a private bucket itself.
  fetch:
    if: fromJSON(inputs.job).fetch
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    outputs:
      sha256: ${{ steps.fetch.outputs.sha256 }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          name: plan
      - id: fetch
        name: Fetch
        run: scripts/nox -s ci -- fetch --job "$JOB" --plan-sha256 "$PLAN_SHA256"
        env:
          PLAN_SHA256: ${{ fromJSON(inputs.job).plan_sha256 }}
          GITHUB_TOKEN: ${{ github.token }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_READ_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_READ_SECRET_ACCESS_KEY }}
      - if: steps.fetch.outputs.sha256 != ''
        uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        with:
          name: needs-${{ env.NAME }}
          path: built/needs
          compression-level: 0
          retention-days: 2
          overwrite: true

  make:
    needs: fetch
    if: ${{ !cancelled() && fromJSON(inputs.job).build }} # a vendor's wheels are only listed
    permissions:
      contents: read
    uses: ./.github/workflows/build.yml  # zizmor: ignore[self-repository] actionlint rejects "$/"
    with:
      job: ${{ inputs.job }}
      needs_sha256: ${{ needs.fetch.result == 'success' && needs.fetch.outputs.sha256 || '' }}
      keep_going: true

  publish:
    needs: make
    if: ${{ !cancelled() }} # failures are published too
    runs-on: ubuntu-24.04
    environment: publish
    permissions:
      contents: write # for a store on GitHub
      id-token: write # to assume the AWS role, and to sign attestations
      attestations: write # to store them
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          name: plan
      # By name: a pattern filters a list of the whole run's artifacts, which may be cut short.
      - if: needs.make.outputs.built_sha256 != ''
        continue-on-error: true # its cells are then recorded as unfinished
        uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          name: built-${{ env.NAME }}-wheels
          path: built
      - if: needs.make.outputs.tests_sha256 != ''
        continue-on-error: true
        uses: actions/download-artifact@9000827ccba6bdab643e8b6fd33ac0654aef8333 # v8.0.2
        with:
          name: built-${{ env.NAME }}-tests
          path: built
      - if: vars.AWS_ROLE_ARN != ''
        uses: aws-actions/configure-aws-credentials@e1253824e5c10ff9df46874f81ed3ec929e19cfd # v6.3.0
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ env.AWS_DEFAULT_REGION }}
      - id: publish
        name: Publish
        run: |
          mkdir -p built
          scripts/nox -s ci -- publish --job "$JOB" --name "$NAME" ${SHARD:+--shard} --plan-sha256="$PLAN_SHA256" \
            --built-sha256="$BUILT_SHA256" --tests-sha256="$TESTS_SHA256"
        env:
          SHARD: ${{ fromJSON(inputs.job).shard }}
          BUILT_SHA256: ${{ needs.make.outputs.built_sha256 }}
          TESTS_SHA256: ${{ needs.make.outputs.tests_sha256 }}
          PLAN_SHA256: ${{ fromJSON(inputs.job).plan_sha256 }}
          GITHUB_TOKEN: ${{ github.token }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID || env.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY || env.AWS_SECRET_ACCESS_KEY }}
      - name: Attest
        if: >-
          !cancelled() && steps.publish.outputs.checksums != ''
          && (github.event.repository.private != true || vars.WHEELYARD_ATTEST == 'true')
        continue-on-error: true # the wheels are published already
        uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-checksums: ${{ steps.publish.outputs.checksums }}
