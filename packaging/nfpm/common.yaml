# The start of every recipe. build.sh appends the system's own nfpm.yaml, which
# continues the list of contents, and runs nfpm in a copy of packaging/.
name: pulsegate
version: ${VERSION}
arch: "@ARCH@"
deb: {arch: "@ARCH@"}
ipk: {arch: "@ARCH@"}
apk:
  arch: "@ARCH@"
  scripts: {postupgrade: openwrt/postinst}
section: net
priority: optional
maintainer: ${MAINTAINER}
homepage: https://github.com/pulsegate/pulsegate
license: MIT
contents:
  - {src: pulsegate, dst: /usr/bin/pulsegate, file_info: {mode: 0755}}
  - {dst: /etc/pulsegate, type: dir, file_info: {mode: 0750}}
  - {dst: /etc/pulsegate/pulsegate.d, type: dir, file_info: {mode: 0755}}
  - {src: copyright, dst: /usr/share/doc/pulsegate/copyright}
  - {src: third-party-licences.gz, dst: /usr/share/doc/pulsegate/third-party-licences.gz}
  - {src: alerts.yml, dst: /usr/share/pulsegate/alerts.yml}
