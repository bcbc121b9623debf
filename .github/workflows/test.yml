name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  CARGO_TERM_COLOR: always

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        sys: ["", portable]
    name: Linux ${{ matrix.sys }}
    env:
      HANDBELL_SYS: ${{ matrix.sys }}
    steps:
      - uses: actions/checkout@v4
      - run: cargo test --all-features --no-fail-fast

  macos:
    runs-on: macos-15
    timeout-minutes: 45
    name: macOS
    steps:
      - uses: actions/checkout@v4
      - name: Add the loopback addresses that some tests connect from
        run: for host in 2 3 4 5 6 7 8 9; do sudo ifconfig lo0 alias "127.0.0.$host" up; done
      - name: Test
        # The default TMPDIR is too long to hold some tests' Unix sockets.
        run: |
          ulimit -n 10240
          TMPDIR=/tmp cargo test --all-features --no-fail-fast

  freebsd:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    name: FreeBSD
    steps:
      - uses: actions/checkout@v4
      - uses: vmactions/freebsd-vm@v1
        with:
          copyback: false
          prepare: pkg install -y curl rust
          run: |
            set -e
            for host in 2 3 4 5 6 7 8 9; do ifconfig lo0 alias "127.0.0.$host/32"; done
            cargo test --all-features --no-fail-fast
