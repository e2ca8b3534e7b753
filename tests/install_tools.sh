#!/usr/bin/env bash
# Slurm for the cluster test, whose packages must not start their daemons, compilers, and a browser.
set -euo pipefail

packages=(slurmctld slurmd slurm-client munge iproute2 build-essential chromium)
[ "$(uname -m)" != x86_64 ] || packages+=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)
dpkg --status "${packages[@]}" >/dev/null 2>&1 && exit

policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
    trap 'rm $policy' EXIT
    printf '#!/bin/sh\nexit 101\n' >$policy
    chmod +x $policy
fi
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "${packages[@]}"
if command -v systemctl >/dev/null; then
    systemctl disable slurmctld slurmd munge  # or they would start with the machine
fi
