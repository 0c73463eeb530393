package config

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
)

var (
	placeholder = regexp.MustCompile(`\$?\{[^{}]*\}`)
	variable    = regexp.MustCompile(`\$(HOST|\()`) // every box would have the same id
	idOnly      = regexp.MustCompile(`\{(hostname|machine_id|mac:[^{}]*)\}`)
)

// expandID replaces the placeholders in an id with what they are on this box.
func expandID(written string) (id string, err error) {
	id = placeholder.ReplaceAllStringFunc(written, func(name string) string {
		value, failure := idSource(name)
		err = errors.Join(err, failure)
		return value
	})
	switch {
	case err != nil:
		return "", err
	case variable.MatchString(written):
		return "", errors.New(`variables are not expanded; write "{hostname}" for the host name`)
	case strings.ContainsAny(id, "{}"):
		return "", errors.New("a brace is left open")
	}
	if err := topic.CheckLevel(id); err != nil && id != written {
		return "", fmt.Errorf("on this box it is %q, and %w", clip(id), err)
	}
	return id, topic.CheckLevel(id)
}

func idSource(name string) (string, error) {
	switch device, isMAC := strings.CutPrefix(name, "{mac:"); {
	case name == "{hostname}":
		return hostname()
	case name == "{machine_id}":
		return machineID()
	case isMAC:
		return macAddress(strings.TrimSuffix(device, "}"))
	}
	return "", fmt.Errorf("%s is not {hostname}, {machine_id} or {mac:INTERFACE}, as in {mac:eth0}", clip(name))
}

func hostname() (string, error) {
	name, err := os.Hostname()
	if err != nil {
		return "", err
	}
	return ownName(name)
}

// ownName refuses what a box is called for want of a name. The kernel's DHCP client sets its address.
func ownName(hostname string) (string, error) {
	name, _, _ := strings.Cut(hostname, ".") // the domain comes and goes with DHCP
	if slices.Contains([]string{"", "(none)", "localhost"}, strings.ToLower(name)) || net.ParseIP(hostname) != nil {
		return "", fmt.Errorf("this box has no host name of its own, only %q", hostname)
	}
	return name, nil
}

// machineID returns a name for this installation of the system. It is derived
// from /etc/machine-id, which machine-id(5) says to keep off the network.
func machineID() (string, error) {
	text, err := os.ReadFile("/etc/machine-id")
	if err != nil {
		return "", fmt.Errorf("this box has no machine id: %w", err)
	}
	secret, err := hex.DecodeString(strings.TrimSpace(string(text)))
	if err != nil || len(secret) != 16 {
		return "", errors.New("/etc/machine-id is not set yet")
	}
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte("pulsegate"))
	return hex.EncodeToString(mac.Sum(nil)[:8]), nil
}

func macAddress(name string) (string, error) {
	all, err := net.Interfaces()
	if err != nil {
		return "", err
	}
	var others []string
	for _, device := range all {
		if len(device.HardwareAddr) == 0 {
			continue
		}
		if device.Name == name {
			return hex.EncodeToString(device.HardwareAddr), checkLasting("/sys/class/net", device)
		}
		others = append(others, device.Name)
	}
	return "", fmt.Errorf("no interface named %q has a MAC address; those that have are %q", clip(name), others)
}

// checkLasting refuses an address that the kernel made up, since the box would have a new id at each boot.
func checkLasting(sysfs string, device net.Interface) error {
	attribute := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(sysfs, device.Name, name)) // then nothing is known against it
		return strings.TrimSpace(string(text))
	}
	const random = "1" // NET_ADDR_RANDOM
	// sysfs may be that of another network namespace.
	if attribute("addr_assign_type") == random && attribute("address") == device.HardwareAddr.String() {
		return fmt.Errorf("%s gets a random MAC address at each boot; give it a fixed one, or use {machine_id}", device.Name)
	}
	return nil
}

// login expands a name at the upstream. A placeholder that stayed as it is would give all boxes one name.
func (l *loader) login(key, written string) string {
	if found := idOnly.FindString(written); found != "" {
		l.refuse(key, "%s works only in id; put it there, and write {id} here", clip(found))
	}
	return l.expand(written)
}

// expand puts the gateway's id in place of {id}.
func (l *loader) expand(text string) string { return strings.ReplaceAll(text, "{id}", l.File.Name()) }

// absolute makes a path in the config independent of the working directory.
func (l *loader) absolute(path string) string {
	path = l.expand(path)
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(l.Path), path)
}

// resolve is absolute for a file that belongs with the config, and so in a backup.
func (l *loader) resolve(path string) string {
	if path != "" {
		l.Named[l.expand(path)] = l.absolute(path)
	}
	return l.absolute(path)
}
