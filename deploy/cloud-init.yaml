#cloud-config
# The lab in a virtual machine, for Ubuntu 24.04 or Debian 12. docs/deployment.md says how to launch it.
package_update: true
packages: [git, python3-venv]
write_files:
  - path: /usr/local/bin/lab
    permissions: "0755"
    content: |
      #!/bin/sh
      # `./run`, in a clone of the checkout that is mounted at /source. A shared folder is too slow to hold .venv.
      set -e
      [ -d "$HOME/mirrorplane" ] || git clone --quiet "${SOURCE:-/source}" "$HOME/mirrorplane"
      cd "$HOME/mirrorplane"
      exec ./run "$@"
runcmd:
  - [git, config, --system, --add, safe.directory, /source/.git]
