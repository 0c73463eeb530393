# shellcheck shell=sh
# Stands in for the account functions of OpenWrt's /lib/functions.sh.

user_exists() { grep -q "^$1:" "$IPKG_INSTROOT/etc/passwd"; }

# group_add_next NAME prints the new group's id.
group_add_next() {
	echo "$1:x:40001:" >>"$IPKG_INSTROOT/etc/group"
	echo 40001
}

# user_add NAME UID GID DESCRIPTION HOME SHELL; an empty UID asks for a free one.
user_add() { echo "$1:x:${2:-40002}:$3:$4:$5:$6" >>"$IPKG_INSTROOT/etc/passwd"; }
