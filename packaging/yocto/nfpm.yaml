# Continues ../nfpm/common.yaml.
  - {src: pulsegate.toml, dst: /etc/pulsegate/pulsegate.toml, type: config|noreplace, file_info: {mode: 0640}}
  - {src: pulsegate.service, dst: /usr/lib/systemd/system/pulsegate.service}
description: MQTT edge gateway with a durable buffer (systemd)
scripts:
  postinstall: yocto/postinst
  preremove: yocto/prerm
