# Up to 256 jobs, the most that one matrix of GitHub's holds.
name: Batch

on:
  workflow_call:
    inputs:
      jobs:
        description: The jobs as JSON, from `wheelyard ci plan`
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

jobs:
  job:
    name: ${{ matrix.job.name }}
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(inputs.jobs) }}
    permissions:
      contents: write # for a store on GitHub
      id-token: write # to assume the AWS role, and to sign attestations
      attestations: write # to store them
    uses: ./.github/workflows/job.yml  # zizmor: ignore[self-repository] actionlint rejects "$/"
    with:
      job: ${{ toJSON(matrix.job) }}
    secrets:
      AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
      AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
      AWS_READ_ACCESS_KEY_ID: ${{ secrets.AWS_READ_ACCESS_KEY_ID }}
      AWS_READ_SECRET_ACCESS_KEY: ${{ secrets.AWS_READ_SECRET_ACCESS_KEY }}
