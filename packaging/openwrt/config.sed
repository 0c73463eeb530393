# Makes OpenWrt's config of the common one. There /var is RAM, flash is small,
# and sysupgrade carries the whole buffer through RAM.
s|^#state_dir = .*|state_dir = "/srv/pulsegate"|
s|^#max_size = .*|max_size = "16MiB"|
s|systemctl \(re[a-z]*\) pulsegate|service pulsegate \1|
s|man pulsegate|pulsegate --help|
/ReadWritePaths/d
