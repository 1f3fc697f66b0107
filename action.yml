# SPDX-License-Identifier: GPL-2.0-only OR MIT
name: Cnuas
description: Runs RDMA programs on a cluster of virtual machines, with no RDMA hardware.

inputs:
  run:
    description: Shell commands to run in a new lab's first guest. Without any, the action only installs `cnuas`.
  options:
    description: Options of `cnuas lab run`, such as `--root host --expect-rdma`. Quotes work, and nothing is expanded.
  env:
    description: Environment variables for the commands, one NAME=VALUE a line. NAME alone passes the job's own value.
  artifacts:
    description: The name under which to upload the lab's logs and counters. Without one, nothing is uploaded.
  version:
    description: The release to download, such as 0.2.0. The default is the action's own.
  archive:
    description: The path of an archive to install, in place of a download.
  sha256:
    description: The archive's SHA-256. The default is that in the `.sha256` file beside the archive.

outputs:
  prefix:
    description: The folder into which the archive is unpacked.
    value: ${{ steps.install.outputs.prefix }}
  wheel:
    description: The path of the Python package's wheel.
    value: ${{ steps.install.outputs.wheel }}

# Inputs reach the script only through its environment, so no shell ever reads one as code.
runs:
  using: composite
  steps:
    - name: Install cnuas
      id: install
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action" install'
      env:
        # A workflow that names the action by its path is in the action's own repository.
        CNUAS_ACTION_REPOSITORY: ${{ github.action_repository || github.repository }}
        CNUAS_ACTION_VERSION: ${{ inputs.version }}
        CNUAS_ACTION_ARCHIVE: ${{ inputs.archive }}
        CNUAS_ACTION_SHA256: ${{ inputs.sha256 }}

    - name: Make KVM usable
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action" enable-kvm'

    - name: Run the commands in a lab
      id: lab
      if: inputs.run != ''
      shell: bash
      run: 'exec "$GITHUB_ACTION_PATH/scripts/action" run'
      env:
        CNUAS_ACTION_RUN: ${{ inputs.run }}
        CNUAS_ACTION_OPTIONS: ${{ inputs.options }}
        CNUAS_ACTION_ENV: ${{ inputs.env }}
        CNUAS_ACTION_ARTIFACTS: ${{ inputs.artifacts }}

    - name: Upload the lab's artifacts
      if: always() && steps.lab.outputs.artifacts != ''
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.artifacts }}
        path: ${{ steps.lab.outputs.artifacts }}
