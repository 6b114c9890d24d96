# Runs the README's two commands on each system. .ci/run has the longer checks.
name: test

on:
  push:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the compatibility tests build earlier releases from history
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26.x"

      - name: Let the tests make sandboxes
        if: runner.os == 'Linux'
        run: |
          # Ubuntu's AppArmor gives a user namespace no capabilities, so nothing can be mounted in one.
          if [ -e /proc/sys/kernel/apparmor_restrict_unprivileged_userns ]; then
            sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          fi
          sudo apt-get update -qq
          sudo apt-get install -y -qq --no-install-recommends acl attr bindfs bubblewrap fuse3 sqlite3 strace

      - name: Run a job as an attempt
        if: runner.os != 'Windows' # which has leases, but no attempts
        run: go run ./cmd/fencepost attempt run --run-id build -- go build ./...

      - name: Run the tests
        run: |
          # With CI set, a test fails if an outside program is missing. Only .ci/run installs them all.
          unset CI
          go test -timeout=30m ./...
