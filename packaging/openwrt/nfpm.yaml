# Continues ../nfpm/common.yaml.
  - {src: openwrt/pulsegate.toml, dst: /etc/pulsegate/pulsegate.toml, type: config|noreplace, file_info: {mode: 0640}}
  - {src: openwrt/pulsegate.init, dst: /etc/init.d/pulsegate, file_info: {mode: 0755}}
  - {src: openwrt/keep, dst: /lib/upgrade/keep.d/pulsegate}
description: MQTT edge gateway with a durable buffer
scripts:
  postinstall: openwrt/postinst
  preremove: openwrt/prerm
