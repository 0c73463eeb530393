# Included by the Makefile. `make packages` needs only Go and the usual shell tools.

# Each name is the one that the box's package manager uses. Where build.sh cannot
# tell the processor from a name, add it, as in YOCTO_ARCHS=myboard:arm64.
DEB_ARCHS ?= arm64 armhf amd64
OPENWRT_ARCHS ?= aarch64_generic aarch64_cortex-a53 aarch64_cortex-a72 aarch64_cortex-a76 \
	arm_cortex-a7_neon-vfpv4 arm_cortex-a15_neon-vfpv4 arm_cortex-a9_vfpv3-d16 \
	arm_cortex-a9_neon arm_cortex-a8_vfpv3 arm_cortex-a5_vfpv4 arm_cortex-a7 arm_cortex-a9 x86_64
YOCTO_ARCHS ?= aarch64

DIST ?= dist
MAINTAINER ?= The Pulsegate authors <pulsegate@users.noreply.github.com>

.PHONY: packages check-size test-arm test-arm64 test-armv7 test-vm

packages: ## deb, ipk and apk, with SHA256SUMS, in dist/
	@VERSION='$(VERSION)' LDFLAGS='$(LDFLAGS)' MAINTAINER='$(MAINTAINER)' packaging/build.sh '$(DIST)' \
		$(addprefix debian/,$(DEB_ARCHS)) $(addprefix openwrt/,$(OPENWRT_ARCHS)) $(addprefix yocto/,$(YOCTO_ARCHS))

# A router's flash has to hold the program twice during an upgrade.
MAX_BYTES = 22000000

check-size: ## the arm64 binary stays within MAX_BYTES
	GOARCH=arm64 go build -ldflags '$(LDFLAGS)' -o bin/arm64/pulsegate ./cmd/pulsegate
	@bytes=$$(wc -c <bin/arm64/pulsegate); echo "arm64: $$bytes of $(MAX_BYTES) bytes"; test $$bytes -le $(MAX_BYTES)

test-arm: test-arm64 test-armv7 ## the unit tests under qemu-user-static

test-arm64:
	GOARCH=arm64 go test -short -vet=off -exec qemu-aarch64-static $(or $(PACKAGES),./...)

test-armv7:
	GOARCH=arm GOARM=7 go test -short -vet=off -exec qemu-arm-static ./...

test-vm: ## as root: install the deb in an emulated arm64 machine, and pass a heartbeat
	scripts/install-tools.sh vm
	$(MAKE) packages DIST=bin/vm DEB_ARCHS=arm64 OPENWRT_ARCHS= YOCTO_ARCHS=
	scripts/test-vm.sh bin/vm/pulsegate_*_arm64.deb
