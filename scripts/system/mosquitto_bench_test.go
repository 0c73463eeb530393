//go:build system

package system

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/pulsegate/pulsegate/edge/login"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// BenchmarkLogins times 1,000 devices that log in at once, under Mosquitto and
// after its migration: first after a start, and then again.
func BenchmarkLogins(b *testing.B) {
	const devices = 1000
	for _, c := range []struct{ users, iterations int }{{devices, 101}, {1, 20_000}, {devices, 20_000}} {
		b.Run(fmt.Sprintf("users=%d/iterations=%d", c.users, c.iterations), func(b *testing.B) {
			s, port := newMosquittoSite(b), sitePort{Port: rig.FreePort(b)}
			hash, err := login.NewHash("secret", c.iterations)
			rig.Check(b, err)
			var users strings.Builder
			for i := range c.users {
				// A hash of its own in all but the work of making it: leading zeros leave the count the same.
				fmt.Fprintf(&users, "u%d:$7$%s%s\n", i, strings.Repeat("0", i), hash[len("$7$"):])
			}
			s.write("users", users.String())
			s.writeConfig("password_file users\n" + port.lines())
			logIn := func() {
				var all errgroup.Group
				all.SetLimit(100) // Mosquitto's listen queue
				for i := range devices {
					all.Go(func() error {
						client, err := rig.Endpoint{Address: port.Addr()}.TryConnect(mqtt.Options{ClientID: fmt.Sprint("d", i), Username: fmt.Sprint("u", i%c.users), Password: "secret"})
						if err != nil {
							return err
						}
						return client.Disconnect()
					})
				}
				rig.Check(b, all.Wait())
			}
			old := s.startMosquitto(rig.Mosquitto20)
			timed(b, "mosquitto", logIn)
			old.Kill()
			g, _ := s.migrate()
			g.Start()
			timed(b, "first", logIn)
			timed(b, "again", logIn)
		})
	}
}

// BenchmarkMigrate times the commands on sites with a rule and a key for each user.
func BenchmarkMigrate(b *testing.B) {
	for _, count := range []int{100, 10_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			s := newMosquittoSite(b)
			hash, err := login.NewHash("secret", 101)
			rig.Check(b, err)
			var users, rules, keys strings.Builder
			for i := range count {
				fmt.Fprintf(&users, "u%d:%s\n", i, hash)
				fmt.Fprintf(&rules, "user u%d\ntopic write tele/%[1]d/#\ntopic read cmnd/%[1]d/#\n", i)
				keys.WriteString(rig.KeyFile(fmt.Sprint("k", i)))
			}
			s.write("users", users.String())
			s.write("rules", rules.String())
			s.write("keys", keys.String())
			s.writeConfig("password_file users\nacl_file rules\npsk_file keys\n" + sitePort{Port: rig.FreePort(b), psk: true}.lines())
			var g *rig.Gateway
			timed(b, "migrate", func() { g, _ = s.migrate() })
			timed(b, "start", g.Start)
			for _, command := range []string{"user add one", "user list", "user revoke one", "check"} {
				args := strings.Fields(command)
				timed(b, strings.Join(args[:min(2, len(args))], "-"), func() { g.Run(args...) })
			}
		})
	}
}
