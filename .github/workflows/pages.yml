# Deploys the site of this repository's own store: after a release, and after a change from elsewhere, such as a yank.
name: Pages

on:
  workflow_call:
  workflow_dispatch:
  repository_dispatch:
    types: [wheelyard-pages]

permissions: {}

jobs:
  deploy:
    runs-on: ubuntu-24.04
    # Pages takes one deployment at a time. Each deploys the newest pages, so one that waits may give way to a later one.
    concurrency:
      group: wheelyard-pages
      cancel-in-progress: false
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.url }}
    permissions:
      contents: read
      pages: write # to deploy
      id-token: write # to prove to Pages that this run may
    env:
      WHEELYARD_STORE: github://${{ github.repository }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
        with:
          python-version: "3.12"
      - id: site
        name: Pack the site
        run: scripts/nox -s ci -- site
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - id: artifact
        if: steps.site.outputs.commit != ''
        uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
        with:
          name: github-pages
          path: artifact.tar
          retention-days: 1
          overwrite: true
      # actions/deploy-pages would name the commit of the workflow, and Pages ignores a second deployment of that.
      - id: deploy
        name: Deploy it, and read it back
        if: steps.site.outputs.commit != ''
        run: scripts/nox -s ci -- deploy --commit="$COMMIT" --artifact-id="$ARTIFACT_ID"
        env:
          COMMIT: ${{ steps.site.outputs.commit }}
          ARTIFACT_ID: ${{ steps.artifact.outputs.artifact-id }}
          GITHUB_TOKEN: ${{ github.token }}
