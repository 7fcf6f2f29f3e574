# Builds and publishes what the matrix asks for and the store lacks: release -> batch -> job -> build.
name: Release

on:
  schedule:
    - cron: "23 3,15 * * *" # off the hour, when GitHub drops fewer runs
  workflow_dispatch:
    inputs:
      package:
        description: Only these packages, with commas between
      version:
        description: Only these versions
      torch:
        description: Only these torch versions
      cuda:
        description: Only these CUDA versions
      python:
        description: Only these Pythons
      arch:
        description: Only this CPU arch
      retry_failed:
        description: Also build the cells that failed before
        type: boolean
      rebuild:
        description: Give the selected cells their next build, to replace their wheels
        type: boolean
      dry_run:
        description: Only show the plan
        type: boolean

permissions: {}

# A scheduled run waits for the one before it, and then plans only what that one left. GitHub lets only one run of a
# group wait, and cancels it for the next. So a manual run, whose inputs would be lost, has a group of its own.
concurrency:
  group: release-${{ github.event_name == 'schedule' && 'schedule' || github.run_id }}
  cancel-in-progress: false

env:
  WHEELYARD_STORE: ${{ vars.WHEELYARD_STORE }}
  # In place of a matrix's folder, which would go with its runner.
  WHEELYARD_DEFAULT_STORE: ${{ !github.event.repository.private && format('github://{0}', github.repository) || '' }}
  WHEELYARD_URL: ${{ vars.WHEELYARD_URL }}
  # The whole matrix is hundreds of hours and gigabytes, so a fork begins with the newest two torches on one arch.
  WHEELYARD_SCOPE: ${{ vars.WHEELYARD_SCOPE || github.event.repository.fork && !vars.WHEELYARD_STORE && '2 x86_64' || 'all' }}
  AWS_ENDPOINT_URL: ${{ vars.AWS_ENDPOINT_URL }}
  AWS_DEFAULT_REGION: ${{ vars.AWS_REGION || 'us-east-1' }}
  AWS_EC2_METADATA_DISABLED: "true"

jobs:
  # A wrong credential or URL, or a job too large for its runner, shows here in seconds and not after hours.
  check:
    runs-on: ubuntu-24.04
    environment: publish
    permissions:
      contents: write # for a store on GitHub
      id-token: write # to assume the AWS role
      pages: read # to see how Pages is set up
      actions: read # to take the builds that an earlier run could not publish
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.12"
      - if: vars.AWS_ROLE_ARN != ''
        uses: aws-actions/configure-aws-credentials@e1253824e5c10ff9df46874f81ed3ec929e19cfd # v6.3.0
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ env.AWS_DEFAULT_REGION }}
      - name: Check
        run: >-
          scripts/nox -s check -- --github="$VISIBILITY" --package="$PACKAGE" --version="$VERSION" --torch="$TORCH"
          --cuda="$CUDA" --python="$PYTHON" --arch="$ARCH"
        env:
          VISIBILITY: ${{ github.event.repository.private && 'private' || 'public' }}
          PACKAGE: ${{ inputs.package }}
          VERSION: ${{ inputs.version }}
          TORCH: ${{ inputs.torch }}
          CUDA: ${{ inputs.cuda }}
          PYTHON: ${{ inputs.python }}
          ARCH: ${{ inputs.arch }}
          GITHUB_TOKEN: ${{ github.token }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID || env.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY || env.AWS_SECRET_ACCESS_KEY }}
      - name: Publish what earlier runs left
        if: ${{ !inputs.dry_run }}
        run: scripts/nox -s ci -- resume
        env:
          GITHUB_TOKEN: ${{ github.token }}

  plan:
    needs: check
    if: ${{ !cancelled() && (needs.check.result == 'success' || inputs.dry_run) }}
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    outputs:
      sha256: ${{ steps.plan.outputs.sha256 }}
      pages: ${{ steps.plan.outputs.pages }}
      batches: ${{ steps.plan.outputs.batches }}
      batches_2: ${{ steps.plan.outputs.batches_2 }}
      batches_3: ${{ steps.plan.outputs.batches_3 }}
      batches_4: ${{ steps.plan.outputs.batches_4 }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.12"
      - id: plan
        name: Plan
        run: >-
          scripts/nox -s ci -- plan --package="$PACKAGE" --version="$VERSION" --torch="$TORCH" --cuda="$CUDA"
          --python="$PYTHON" --arch="$ARCH" --stages=4
          ${RETRY:+--retry-failed} ${REBUILD:+--rebuild} ${DRY_RUN:+--dry-run}
        env:
          PACKAGE: ${{ inputs.package }}
          VERSION: ${{ inputs.version }}
          TORCH: ${{ inputs.torch }}
          CUDA: ${{ inputs.cuda }}
          PYTHON: ${{ inputs.python }}
          ARCH: ${{ inputs.arch }}
          RETRY: ${{ inputs.retry_failed && 'yes' || '' }}
          REBUILD: ${{ inputs.rebuild && 'yes' || '' }}
          DRY_RUN: ${{ inputs.dry_run && 'yes' || '' }}
          # These can only read. A bucket that anyone may list needs no keys.
          GITHUB_TOKEN: ${{ github.token }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_READ_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_READ_SECRET_ACCESS_KEY }}
      - uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        with:
          name: plan
          path: plan.json
          overwrite: true

  # A job runs one stage after its shards, the jobs that it needs, and the job that compiles its kernels.
  batch:
    name: ${{ matrix.batch.name }}
    needs: plan
    if: ${{ !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.batches != '[]' }}
    strategy:
      fail-fast: false
      matrix:
        batch: ${{ fromJSON(needs.plan.outputs.batches) }}
    permissions:
      contents: write # for a store on GitHub
      id-token: write # to assume the AWS role, and to sign attestations
      attestations: write # to store them
    uses: ./.github/workflows/batch.yml  # zizmor: ignore[self-repository] actionlint rejects "$/"
    with:
      jobs: ${{ matrix.batch.jobs }}
    secrets:
      AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
      AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
      AWS_READ_ACCESS_KEY_ID: ${{ secrets.AWS_READ_ACCESS_KEY_ID }}
      AWS_READ_SECRET_ACCESS_KEY: ${{ secrets.AWS_READ_SECRET_ACCESS_KEY }}

  batch-2:
    name: stage 2, ${{ matrix.batch.name }}
    needs: [plan, batch]
    if: ${{ !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.batches_2 != '[]' }}
    strategy:
      fail-fast: false
      matrix:
        batch: ${{ fromJSON(needs.plan.outputs.batches_2) }}
    permissions:
      contents: write # for a store on GitHub
      id-token: write # to assume the AWS role, and to sign attestations
      attestations: write # to store them
    uses: ./.github/workflows/batch.yml  # zizmor: ignore[self-repository] actionlint rejects "$/"
    with:
      jobs: ${{ matrix.batch.jobs }}
    secrets:
      AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
      AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
      AWS_READ_ACCESS_KEY_ID: ${{ secrets.AWS_READ_ACCESS_KEY_ID }}
      AWS_READ_SECRET_ACCESS_KEY: ${{ secrets.AWS_READ_SECRET_ACCESS_KEY }}

  batch-3:
    name: stage 3, ${{ matrix.batch.name }}
    needs: [plan, batch, batch-2]
    if: ${{ !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.batches_3 != '[]' }}
    strategy:
      fail-fast: false
      matrix:
        batch: ${{ fromJSON(needs.plan.outputs.batches_3) }}
    permissions:
      contents: write # for a store on GitHub
      id-token: write # to assume the AWS role, and to sign attestations
      attestations: write # to store them
    uses: ./.github/workflows/batch.yml  # zizmor: ignore[self-repository] actionlint rejects "$/"
    with:
      jobs: ${{ matrix.batch.jobs }}
    secrets:
      AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
      AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
      AWS_READ_ACCESS_KEY_ID: ${{ secrets.AWS_READ_ACCESS_KEY_ID }}
      AWS_READ_SECRET_ACCESS_KEY: ${{ secrets.AWS_READ_SECRET_ACCESS_KEY }}

  batch-4:
    name: stage 4, ${{ matrix.batch.name }}
    needs: [plan, batch, batch-2, batch-3]
    if: ${{ !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.batches_4 != '[]' }}
    strategy:
      fail-fast: false
      matrix:
        batch: ${{ fromJSON(needs.plan.outputs.batches_4) }}
    permissions:
      contents: write # for a store on GitHub
      id-token: write # to assume the AWS role, and to sign attestations
      attestations: write # to store them
    uses: ./.github/workflows/batch.yml  # zizmor: ignore[self-repository] actionlint rejects "$/"
    with:
      jobs: ${{ matrix.batch.jobs }}
    secrets:
      AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
      AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
      AWS_READ_ACCESS_KEY_ID: ${{ secrets.AWS_READ_ACCESS_KEY_ID }}
      AWS_READ_SECRET_ACCESS_KEY: ${{ secrets.AWS_READ_SECRET_ACCESS_KEY }}

  publish-index:
    needs: [plan, batch, batch-2, batch-3, batch-4]
    if: ${{ !cancelled() && needs.plan.result == 'success' && !inputs.dry_run }}
    runs-on: ubuntu-24.04
    environment: publish
    permissions:
      contents: write # for a store on GitHub
      id-token: write # to assume the AWS role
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
      - if: vars.AWS_ROLE_ARN != ''
        uses: aws-actions/configure-aws-credentials@e1253824e5c10ff9df46874f81ed3ec929e19cfd # v6.3.0
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: ${{ env.AWS_DEFAULT_REGION }}
      - name: Rebuild the pages, and sum up
        run: scripts/nox -s ci -- summary --plan-sha256="$PLAN_SHA256"
        env:
          PLAN_SHA256: ${{ needs.plan.outputs.sha256 }}
          GITHUB_TOKEN: ${{ github.token }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID || env.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY || env.AWS_SECRET_ACCESS_KEY }}

  pages:
    needs: [plan, publish-index]
    if: ${{ !cancelled() && needs.plan.outputs.pages == 'true' && !inputs.dry_run }}
    permissions:
      contents: read
      pages: write # to deploy
      id-token: write # to prove to Pages that this run may
    uses: ./.github/workflows/pages.yml  # zizmor: ignore[self-repository] actionlint rejects "$/"
