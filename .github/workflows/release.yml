# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# For a tag such as v0.2.0: builds and tests the prebuilt archive, and publishes it as a release.
name: Release

on:
  push:
    tags: ['v[0-9]*']

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    outputs:
      archive: ${{ steps.name.outputs.archive }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Check that the tag names this version
        id: name
        run: |
          version=${GITHUB_REF_NAME#v}
          if ! grep -qxF "version = \"$version\"" Cargo.toml; then
            echo "::error::Cargo.toml's version is not $version"
            exit 1
          fi
          echo "archive=cnuas-$version-x86_64.tar.zst" >>"$GITHUB_OUTPUT"
      - name: Allow the user namespaces that the build runs in
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test
      - run: make test-dist
      - uses: actions/upload-artifact@v6
        with:
          name: dist
          path: build/dist
          compression-level: 0
          if-no-files-found: error

  # This runner has built nothing, and keeps Ubuntu's limits on user namespaces.
  try-archive:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          name: dist
          path: dist
      - uses: ./
        with:
          archive: dist/${{ needs.build.outputs.archive }}
          options: --share tests/dist --expect-rdma --timeout 5m
          run: /share/write-bandwidth
          artifacts: lab

  publish:
    needs: try-archive
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: dist
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes 'See CHANGELOG.md.' dist/*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}

  try-release:
    needs: publish
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./
      - run: cnuas lab run --share tests/dist --expect-rdma --timeout 5m -- /share/write-bandwidth
