package view

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/keys"
)

// NewKey is the one answer that holds a secret.
type NewKey struct {
	Identity string `json:"identity"`
	Key      string `json:"key"`
}

// NewKey writes a key, with a command that tries it on the gateway in file.
func (v View) NewKey(key NewKey, file *config.File) {
	v.Say("This key is shown only once:")
	v.Item(key.Identity + ":" + key.Key)
	psk := slices.IndexFunc(file.Listeners, func(l config.Listener) bool { return l.Security == "psk" })
	if psk < 0 {
		v.Say(`No [[listener]] has security = "psk", so nothing can use it yet.`)
		return
	}
	device := key.Identity
	if slices.Contains(file.Keys.Shared, key.Identity) {
		device = "my-device"
	}
	v.Say("Try it, with mosquitto_pub or with pulsegate pub:")
	v.Item(TryLine(file.Listeners[psk].Address, key, device, file.Liveness.HeartbeatTopic()))
}

// NewKeys writes keys as a key file has them, and nothing else.
func (v View) NewKeys(added []NewKey) {
	for _, key := range added {
		fmt.Fprintf(v.out, "%s:%s\n", key.Identity, key.Key)
	}
}

// TryLine returns a shell command that sends one heartbeat to a PSK listener.
func TryLine(address string, key NewKey, device, heartbeatTopic string) string {
	host, port, _ := net.SplitHostPort(address)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "localhost"
	}
	return shellquote.Join("mosquitto_pub", "-h", host, "-p", port, "--psk", key.Key, "--psk-identity", key.Identity,
		"-i", device, "-t", strings.ReplaceAll(heartbeatTopic, "{device}", device), "-q", "1", "-m", "hello")
}

// Key describes a key without giving it away.
type Key struct {
	Identity string `json:"identity"`
	Bits     int    `json:"bits"`
	Shared   bool   `json:"shared"`
}

// Keys writes one line a key.
func (v View) Keys(list []Key) {
	if len(list) == 0 {
		v.Say("There are no keys. `pulsegate key add NAME` makes one.")
		return
	}
	t := new(table)
	t.add("IDENTITY", "BITS", "USED BY")
	for _, key := range list {
		use := "one device"
		if key.Shared {
			use = "many devices"
		}
		if key.Bits < 8*keys.Size {
			use += "; short enough to guess, so replace it"
		}
		t.add(words.Name(key.Identity), strconv.Itoa(key.Bits), use)
	}
	v.table(t)
}
