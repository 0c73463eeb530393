# Continues ../nfpm/common.yaml.
  - {src: pulsegate.toml, dst: /etc/pulsegate/pulsegate.toml, type: config|noreplace, file_info: {mode: 0640}}
  - {src: pulsegate.service, dst: /usr/lib/systemd/system/pulsegate.service}
  - {src: monitor.env, dst: /etc/pulsegate/monitor.env, type: config|noreplace, file_info: {mode: 0640}}
  - {src: pulsegate-monitor.service, dst: /usr/lib/systemd/system/pulsegate-monitor.service}
  - {src: pulsegate.1.gz, dst: /usr/share/man/man1/pulsegate.1.gz}
  - {src: pulsegate.bash, dst: /usr/share/bash-completion/completions/pulsegate}
  - {src: changelog.gz, dst: /usr/share/doc/pulsegate/changelog.gz}
  - {src: debian/lintian-overrides, dst: /usr/share/lintian/overrides/pulsegate}
description: |
  MQTT edge gateway with a durable buffer
  Pulsegate is a local MQTT broker with TLS pre-shared keys. It keeps messages
  on disk until an upstream broker has taken them, and tells the failure of a
  device from a failure of the network.
depends: [passwd]
recommends: [ca-certificates]
scripts:
  postinstall: debian/postinst
  preremove: debian/prerm
  postremove: debian/postrm
